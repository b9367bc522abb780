cmake_minimum_required(VERSION 3.22)
project(fine_tune LANGUAGES CXX)

if(NOT TARGET pullback::pullback)
  find_package(pullback REQUIRED)
endif()
add_executable(fine_tune fine_tune.cpp)
target_link_libraries(fine_tune PRIVATE pullback::pullback)
