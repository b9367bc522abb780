file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/platform/hdf5/")
file(GLOB_RECURSE hot CONFIGURE_DEPENDS platform/mutex.cpp tensor/*.cpp backends/cpu/*.cpp backends/gpu/queue.cpp backends/gpu/launch.cpp runtime/*.cpp graph/kernel.cpp data/*.cpp)
list(FILTER hot EXCLUDE REGEX "data/(json.cpp|jinja/)|/lowering/")
# GCC 12 can crash on a header that was precompiled at another level.
set_source_files_properties(${hot} PROPERTIES SKIP_PRECOMPILE_HEADERS ON COMPILE_OPTIONS
  "$<$<CONFIG:Release>:-O2>;-fno-math-errno;-fopenmp-simd")
set_property(SOURCE backends/cpu/factorizations.cpp backends/cpu/special.cpp APPEND PROPERTY COMPILE_OPTIONS
  "-isystem${eigen3_INCLUDE_DIRS}")
# On x86, GCC interleaves independent chains of instructions only if it is asked to.
set_property(SOURCE backends/cpu/vector_loops.cpp APPEND PROPERTY COMPILE_OPTIONS
  "$<$<CXX_COMPILER_ID:GNU>:-fschedule-insns>")
set_source_files_properties(c_api/c_api.cpp PROPERTIES
  COMPILE_DEFINITIONS PULLBACK_VERSION="${PROJECT_VERSION}")

# The header is written now, for tools that read the sources before a build, and after each change.
set(generated ${CMAKE_CURRENT_BINARY_DIR}/generated)
set(list_ops ${CMAKE_COMMAND} -DSOURCES=${CMAKE_CURRENT_SOURCE_DIR}
  -DHEADER=${generated}/graph/all_ops.h -P ${PROJECT_SOURCE_DIR}/cmake/list_ops.cmake)
execute_process(COMMAND ${list_ops} COMMAND_ERROR_IS_FATAL ANY)
add_custom_command(OUTPUT ${generated}/graph/all_ops.h COMMAND ${list_ops}
  DEPENDS ${sources} ${PROJECT_SOURCE_DIR}/cmake/list_ops.cmake)

# The GPU's kernels are compiled where they run, so the library holds their text.
file(GLOB gpu_kernels CONFIGURE_DEPENDS backends/gpu/kernels/*.cl)
set(embed ${CMAKE_COMMAND} -DFOLDER=${CMAKE_CURRENT_SOURCE_DIR}/backends/gpu/kernels
  -DOUTPUT=${generated}/gpu_kernel_files.cpp -P ${PROJECT_SOURCE_DIR}/cmake/embed_kernels.cmake)
add_custom_command(OUTPUT ${generated}/gpu_kernel_files.cpp COMMAND ${embed}
  DEPENDS ${gpu_kernels} ${PROJECT_SOURCE_DIR}/cmake/embed_kernels.cmake)

add_library(pullback SHARED ${sources} ${generated}/graph/all_ops.h ${generated}/gpu_kernel_files.cpp)
add_library(pullback::pullback ALIAS pullback)
target_precompile_headers(pullback PRIVATE ../cmake/common.h)
target_compile_features(pullback PUBLIC cxx_std_20)
target_include_directories(pullback PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
  PRIVATE . ${generated})
target_link_libraries(pullback PRIVATE
  fmt::fmt OpenMP::OpenMP_CXX PkgConfig::libhwy PkgConfig::libzip ZLIB::ZLIB ${CMAKE_DL_LIBS})
# By their libraries alone: RE2's own flags would choose an older standard.
target_link_libraries(pullback PRIVATE ${libpng_LINK_LIBRARIES} ${libturbojpeg_LINK_LIBRARIES}
  ${libutf8proc_LINK_LIBRARIES} ${re2_LINK_LIBRARIES} ${libhwy-contrib_LINK_LIBRARIES}
  ${farmhash_LIBRARY})

# A library that serves one kind of file is optional. If pkg-config finds `module`, then `source` is
# compiled with PULLBACK_WITH_<MODULE>; otherwise such a file gets an error that names the package.
# A third argument is the oldest version that serves.
function(pullback_optional_module module source)
  string(JOIN >= wanted ${module} ${ARGN})
  pkg_check_modules(${module} QUIET ${wanted})
  if(NOT ${module}_FOUND)
    return()
  endif()
  string(MAKE_C_IDENTIFIER ${module} name)
  string(TOUPPER PULLBACK_WITH_${name} definition)
  list(TRANSFORM ${module}_INCLUDE_DIRS PREPEND -isystem OUTPUT_VARIABLE includes)
  set_property(SOURCE ${source} APPEND PROPERTY COMPILE_OPTIONS -D${definition} ${includes})
  target_link_libraries(pullback PRIVATE ${${module}_LINK_LIBRARIES})
endfunction()

pullback_optional_module(libgif data/image_gif.cpp)
pullback_optional_module(libtiff-4 data/image_tiff.cpp 4.5)
pullback_optional_module(libwebpdemux data/image_webp.cpp)
pullback_optional_module(sndfile data/sound.cpp)
pullback_optional_module(soxr data/sound.cpp)
pullback_optional_module(libpcre2-8 data/tokenizer/pattern.cpp)

# libhdf5 is optional too, and only this program links it: see platform/hdf5/records.h.
pkg_check_modules(hdf5 QUIET IMPORTED_TARGET hdf5>=1.10)
if(hdf5_FOUND)
  add_executable(pullback_hdf5 platform/hdf5/program.cpp)
  target_include_directories(pullback_hdf5 PRIVATE .)
  target_compile_features(pullback_hdf5 PRIVATE cxx_std_20)
  target_link_libraries(pullback_hdf5 PRIVATE PkgConfig::hdf5)
  if(PULLBACK_SANITIZER)
    # A sanitizer would not fit in the address space that the program allows itself.
    target_compile_options(pullback_hdf5 PRIVATE -fno-sanitize=all)
    target_link_options(pullback_hdf5 PRIVATE -fno-sanitize=all)
  endif()
  set_target_properties(pullback_hdf5 PROPERTIES
    OUTPUT_NAME pullback-hdf5 RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
  add_dependencies(pullback pullback_hdf5)
endif()
file(RELATIVE_PATH to_helpers ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR}/pullback)
set_property(SOURCE platform/child_process.cpp APPEND PROPERTY COMPILE_DEFINITIONS
  PULLBACK_HELPERS_FROM_COMMAND="${to_helpers}")

target_link_options(pullback PRIVATE LINKER:-Bsymbolic-functions)
# See platform/exit.cpp.
target_link_options(pullback PRIVATE LINKER:--wrap=__cxa_atexit)
if(PULLBACK_SANITIZER)
  # This is nearly all Eigen's code, which takes minutes to instrument.
  set_property(SOURCE backends/cpu/factorizations.cpp APPEND PROPERTY COMPILE_OPTIONS -O0 -fno-sanitize=all)
  # So do unrolled vector loops, in which only the addresses need watching.
  foreach(source IN LISTS hot)
    file(STRINGS ${source} vectorised REGEX foreach_target)
    if(vectorised AND PULLBACK_SANITIZER STREQUAL "address")
      set_property(SOURCE ${source} APPEND PROPERTY COMPILE_OPTIONS
        -fno-sanitize=undefined,fuzzer-no-link -fsanitize-address-outline-instrumentation)
    endif()
  endforeach()
else()
  target_link_options(pullback PRIVATE LINKER:--no-undefined)
endif()
set_target_properties(pullback PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

# For the Python module and the tests, which also use the library's own headers.
add_library(pullback_internal INTERFACE)
target_include_directories(pullback_internal INTERFACE . ${generated})
target_link_libraries(pullback_internal INTERFACE pullback fmt::fmt)
