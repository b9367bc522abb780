# Each dependency is looked up with the name of its Debian package, for the error.

function(pullback_missing what package)
  message(FATAL_ERROR "Pullback needs ${what}. On Debian or Ubuntu: apt install ${package}")
endfunction()

macro(pullback_find_package name package)
  find_package(${name} QUIET ${ARGN})
  if(NOT ${name}_FOUND)
    pullback_missing(${name} ${package})
  endif()
endmacro()

# Defines the target PkgConfig::<name>.
macro(pullback_find_module name package)
  pkg_check_modules(${name} QUIET IMPORTED_TARGET ${name})
  if(NOT ${name}_FOUND)
    pullback_missing(${name} ${package})
  endif()
endmacro()

function(pullback_find_header header package)
  string(MAKE_C_IDENTIFIER ${header} variable)
  find_path(${variable} ${header})
  if(NOT ${variable})
    pullback_missing(${header} ${package})
  endif()
  include_directories(SYSTEM ${${variable}})
endfunction()

pullback_find_package(PkgConfig pkg-config)
pullback_find_package(OpenMP g++ COMPONENTS CXX)
pullback_find_package(fmt libfmt-dev)
pullback_find_package(ZLIB zlib1g-dev)
pullback_find_module(libhwy libhwy-dev)
pullback_find_module(libzip libzip-dev)
pullback_find_header(protozero/pbf_reader.hpp libprotozero-dev)
pullback_find_header(Random123/philox.h librandom123-dev)
pullback_find_module(eigen3 libeigen3-dev)
