find_package(Python 3.10 QUIET COMPONENTS Interpreter Development.Module NumPy)
if(NOT Python_FOUND)
  pullback_missing("Python 3.10 or later, with its headers and NumPy" "python3-dev python3-numpy")
endif()
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
find_package(nanobind CONFIG QUIET)
if(NOT nanobind_FOUND)
  message(FATAL_ERROR "The Python module needs nanobind: ${Python_EXECUTABLE} -m pip install nanobind")
endif()

set(package ${CMAKE_CURRENT_BINARY_DIR}/pullback)

file(GLOB sources CONFIGURE_DEPENDS src/*.cpp)
# The array functions are bound from their headers.
file(GLOB table CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/include/pullback/ops/*.h generator/*.py)
add_custom_command(OUTPUT functions.cpp
  COMMAND ${Python_EXECUTABLE} -B ${CMAKE_CURRENT_SOURCE_DIR}/generator/bind.py
    ${PROJECT_SOURCE_DIR}/include/pullback/ops functions.cpp
  DEPENDS ${table} COMMENT "Writing the bindings of the array functions")
nanobind_add_module(pullback_python NOMINSIZE NB_SUPPRESS_WARNINGS ${sources} functions.cpp)
target_include_directories(pullback_python PRIVATE src)
set_source_files_properties(src/arrays.cpp src/session.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON
  COMPILE_OPTIONS $<$<CONFIG:Release>:-O2>)
target_precompile_headers(pullback_python PRIVATE src/arguments.h)
target_link_libraries(pullback_python PRIVATE pullback_internal Python::NumPy)
# See src/gil.cpp.
target_link_options(pullback_python PRIVATE LINKER:--wrap=__gxx_personality_v0)
target_compile_definitions(pullback_python PRIVATE PULLBACK_VERSION="${PROJECT_VERSION}")
set_target_properties(pullback_python PROPERTIES
  OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${package})

# Links make the build folder's package importable, and keep it current.
file(GLOB files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/pullback
  pullback/*.py pullback/py.typed)
file(MAKE_DIRECTORY ${package}/bin)
foreach(name IN LISTS files)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/pullback/${name} ${package}/${name} SYMBOLIC)
endforeach()
file(CREATE_LINK ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/pullback ${package}/bin/pullback SYMBOLIC)
# The library reads Parquet and .xlsx through the package, which only this script finds here.
if(NOT SKBUILD)
  file(GENERATE OUTPUT ${PROJECT_BINARY_DIR}/lib/pullback-python CONTENT
    "#!/bin/sh\nPYTHONPATH='${CMAKE_CURRENT_BINARY_DIR}'\${PYTHONPATH:+:$PYTHONPATH} exec '${Python_EXECUTABLE}' \"$@\"\n"
    FILE_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
endif()

# The stubs are written from the module itself, so they cannot fall behind it.
add_custom_command(OUTPUT ${package}/__init__.pyi
  COMMAND ${Python_EXECUTABLE} -B -m nanobind.stubgen --quiet --import . --module pullback --recursive
    --pattern-file ${CMAKE_CURRENT_SOURCE_DIR}/stubs.patterns --output-dir ${package}
  DEPENDS pullback_python stubs.patterns COMMENT "Writing the type stubs")
add_custom_target(pullback_stubs ALL DEPENDS ${package}/__init__.pyi)

if(SKBUILD)
  set_target_properties(pullback_python PROPERTIES INSTALL_RPATH $ORIGIN)
  set_target_properties(pullback_cli PROPERTIES INSTALL_RPATH $ORIGIN/..)
  install(TARGETS pullback pullback_python pullback_cli
    LIBRARY DESTINATION pullback COMPONENT python
    RUNTIME DESTINATION pullback/bin COMPONENT python)
  if(TARGET pullback_hdf5)
    install(TARGETS pullback_hdf5 DESTINATION pullback COMPONENT python)
  endif()
  install(DIRECTORY ${package} DESTINATION . COMPONENT python FILES_MATCHING PATTERN *.pyi)
endif()
