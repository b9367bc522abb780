include(${CMAKE_CURRENT_LIST_DIR}/pullback-targets.cmake)

# A project in C or Fortran alone cannot be asked for a C++ standard.
if(CMAKE_CXX_COMPILER_LOADED)
  set_property(TARGET pullback::pullback PROPERTY INTERFACE_COMPILE_FEATURES cxx_std_20)
endif()
