pullback_find_package(GTest "libgtest-dev libgmock-dev" CONFIG)

add_library(pullback_fuzz_targets OBJECT fuzz/targets.cpp)
target_include_directories(pullback_fuzz_targets PUBLIC .)
target_link_libraries(pullback_fuzz_targets PUBLIC pullback_internal)

# Stand-ins for instruction sets, which the Python tests load too.
add_library(pullback_models SHARED backends/cpu/models/amx.cpp backends/cpu/models/plain_loops.cpp)
target_include_directories(pullback_models PUBLIC .)
target_link_libraries(pullback_models PUBLIC pullback_internal)
set_target_properties(pullback_models PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *_test.cpp)
add_executable(pullback_tests ${sources})
target_compile_options(pullback_tests PRIVATE -O0)
target_compile_definitions(pullback_tests PRIVATE PULLBACK_TEST_DATA="${CMAKE_CURRENT_SOURCE_DIR}/data")
target_link_libraries(pullback_tests PRIVATE pullback_fuzz_targets GTest::gmock GTest::gtest_main
  pullback_models PkgConfig::libhwy)

# The command again, from an archive, from which the linker takes only what is referred to.
add_library(pullback_archive STATIC $<TARGET_OBJECTS:pullback>)
get_target_property(dependencies pullback LINK_LIBRARIES)
add_executable(pullback_static $<TARGET_OBJECTS:pullback_cli>)
add_dependencies(pullback_static pullback_cli)
target_link_libraries(pullback_static PRIVATE pullback_archive ${dependencies} ${CMAKE_DL_LIBS})
set_target_properties(pullback_archive pullback_static PROPERTIES LINKER_LANGUAGE CXX)

# Every build describes these sources, for clang-tidy, but only one can link them.
add_executable(pullback_fuzz EXCLUDE_FROM_ALL fuzz/main.cpp fuzz/mutator.cpp)
target_link_libraries(pullback_fuzz PRIVATE pullback_fuzz_targets)
if(PULLBACK_SANITIZER STREQUAL "address")
  target_link_options(pullback_fuzz PRIVATE -fsanitize=fuzzer)
endif()
