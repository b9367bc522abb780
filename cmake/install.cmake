# The library with its headers and CMake package, and the command.
include(CMakePackageConfigHelpers)

file(RELATIVE_PATH to_libraries ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(pullback_cli PROPERTIES INSTALL_RPATH $ORIGIN/${to_libraries})
install(TARGETS pullback EXPORT pullback INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(TARGETS pullback_cli)
if(TARGET pullback_mpi)
  install(TARGETS pullback_mpi LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
endif()
install(DIRECTORY include/pullback TYPE INCLUDE)

# No dependency is public, so the exported target is the whole package.
set(package ${CMAKE_INSTALL_LIBDIR}/cmake/pullback)
install(EXPORT pullback NAMESPACE pullback:: FILE pullbackConfig.cmake DESTINATION ${package})
write_basic_package_version_file(pullbackConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/pullbackConfigVersion.cmake DESTINATION ${package})
