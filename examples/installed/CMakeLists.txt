cmake_minimum_required(VERSION 3.22)
project(gradient LANGUAGES CXX)

find_package(pullback 0.1 REQUIRED)
add_executable(gradient gradient.cpp)
target_link_libraries(gradient PRIVATE pullback::pullback)
