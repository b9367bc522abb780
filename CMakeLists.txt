cmake_minimum_required(VERSION 3.22)
project(pullback VERSION 0.1.0 LANGUAGES CXX
  DESCRIPTION "Load a model file, run it, differentiate it, fine-tune it and write it back")

option(PULLBACK_TESTS "Build the C++ tests" OFF)
option(PULLBACK_PYTHON "Build the Python module" OFF)
option(PULLBACK_WERROR "Treat warnings as errors" OFF)

include(GNUInstallDirs)
include(cmake/compiler.cmake)
include(cmake/dependencies.cmake)

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

add_subdirectory(src)
add_subdirectory(cli)
if(PULLBACK_PYTHON)
  add_subdirectory(python)
endif()
if(PULLBACK_TESTS)
  add_subdirectory(tests)
  add_subdirectory(examples/cpp)
endif()
if(NOT SKBUILD)
  include(cmake/install.cmake)
endif()
