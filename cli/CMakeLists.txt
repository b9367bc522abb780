file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(pullback_cli ${sources})
set_target_properties(pullback_cli PROPERTIES OUTPUT_NAME pullback)
target_link_libraries(pullback_cli PRIVATE pullback fmt::fmt ${CMAKE_DL_LIBS})
target_compile_definitions(pullback_cli PRIVATE PULLBACK_VERSION="${PROJECT_VERSION}")
# CLI11 is slow to compile, and runs once.
set_source_files_properties(command.cpp PROPERTIES COMPILE_OPTIONS -O0)

# The command loads this only under mpirun, so it neither needs MPI nor pays for it elsewhere.
if(NOT SKBUILD)
  pkg_search_module(mpi QUIET IMPORTED_TARGET ompi-c mpich)
endif()
if(mpi_FOUND)
  add_library(pullback_mpi MODULE mpi/plugin.cpp)
  target_link_libraries(pullback_mpi PRIVATE PkgConfig::mpi)
  set_target_properties(pullback_mpi PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
  add_dependencies(pullback_cli pullback_mpi)
endif()
