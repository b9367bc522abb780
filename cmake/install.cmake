# What `cmake --install` and CPack deliver. The command and the Python module use the library's
# inside, which the installed library hides; so both are linked again here, from the same objects.
include(CMakePackageConfigHelpers)

set(staging ${PROJECT_BINARY_DIR}/install)
set(script ${staging}/public.map)
add_custom_command(OUTPUT ${script}
  COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM} -DLIBRARY=$<TARGET_FILE:pullback>
    -DHEADERS=${PROJECT_SOURCE_DIR}/include -DSCRIPT=${script}
    -P ${CMAKE_CURRENT_LIST_DIR}/public_symbols.cmake
  DEPENDS pullback ${CMAKE_CURRENT_LIST_DIR}/public_symbols.cmake)

get_target_property(dependencies pullback LINK_LIBRARIES)
add_library(pullback_public SHARED $<TARGET_OBJECTS:pullback> ${script})
target_link_libraries(pullback_public PRIVATE ${dependencies})
target_link_options(pullback_public PRIVATE
  LINKER:--version-script=${script} LINKER:-Bsymbolic-functions LINKER:--no-undefined)
target_include_directories(pullback_public INTERFACE $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
set_target_properties(pullback_public PROPERTIES
  OUTPUT_NAME pullback EXPORT_NAME pullback LINKER_LANGUAGE CXX LINK_DEPENDS ${script}
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}
  LIBRARY_OUTPUT_DIRECTORY ${staging}/lib)

add_executable(pullback_command $<TARGET_OBJECTS:pullback_cli> $<TARGET_OBJECTS:pullback>)
add_dependencies(pullback_command pullback_cli)
target_link_libraries(pullback_command PRIVATE ${dependencies} ${CMAKE_DL_LIBS})
file(RELATIVE_PATH to_libraries ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(pullback_command PROPERTIES
  OUTPUT_NAME pullback LINKER_LANGUAGE CXX RUNTIME_OUTPUT_DIRECTORY ${staging}/bin
  INSTALL_RPATH $ORIGIN/${to_libraries}/pullback)

install(TARGETS pullback_public EXPORT pullback)
install(TARGETS pullback_command)
if(TARGET pullback_mpi)
  install(TARGETS pullback_mpi DESTINATION ${CMAKE_INSTALL_LIBDIR}/pullback COMPONENT mpi)
endif()
if(TARGET pullback_hdf5)
  install(TARGETS pullback_hdf5 DESTINATION ${CMAKE_INSTALL_LIBDIR}/pullback)
endif()
install(DIRECTORY include/pullback TYPE INCLUDE)
install(FILES LICENSE TYPE DOC)

set(package ${CMAKE_INSTALL_LIBDIR}/cmake/pullback)
install(EXPORT pullback NAMESPACE pullback:: FILE pullback-targets.cmake DESTINATION ${package})
write_basic_package_version_file(${staging}/pullback-config-version.cmake
  COMPATIBILITY SameMajorVersion)
install(FILES cmake/pullback-config.cmake ${staging}/pullback-config-version.cmake
  DESTINATION ${package})

# Relative to the file itself, so that the prefix can be chosen when installing.
file(RELATIVE_PATH to_headers ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/pullback.pc.in ${staging}/pullback.pc @ONLY)
install(FILES ${staging}/pullback.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The Pullback project")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
# Without the MPI plugin, which would make every user install MPI.
set(CPACK_INSTALL_CMAKE_PROJECTS "${PROJECT_BINARY_DIR};pullback;Unspecified;/")
include(CPack)
