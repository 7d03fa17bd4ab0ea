cmake_minimum_required(VERSION 3.25)
project(engine CXX)

find_package(halftape 0.1 REQUIRED)
add_executable(engine main.cpp)
target_link_libraries(engine PRIVATE halftape::halftape)
