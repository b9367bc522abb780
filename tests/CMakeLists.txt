pullback_find_package(GTest "libgtest-dev libgmock-dev" CONFIG)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_executable(pullback_tests ${sources})
target_include_directories(pullback_tests PRIVATE .)
target_compile_options(pullback_tests PRIVATE -O0)
target_link_libraries(pullback_tests PRIVATE pullback_internal GTest::gmock GTest::gtest_main
  PkgConfig::libhwy)
