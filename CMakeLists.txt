cmake_minimum_required(VERSION 3.22)
project(pullback VERSION 0.1.0 LANGUAGES CXX)

option(PULLBACK_TESTS "Build the C++ tests" OFF)
option(PULLBACK_PYTHON "Build the Python module" OFF)
option(PULLBACK_WERROR "Treat warnings as errors" OFF)

include(GNUInstallDirs)
include(cmake/compiler.cmake)
include(cmake/dependencies.cmake)

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

add_subdirectory(src)
foreach(part cli python tests)
  string(TOUPPER ${part} option)
  if((part STREQUAL "cli" OR PULLBACK_${option}) AND EXISTS ${PROJECT_SOURCE_DIR}/${part}/CMakeLists.txt)
    add_subdirectory(${part})
  endif()
endforeach()
