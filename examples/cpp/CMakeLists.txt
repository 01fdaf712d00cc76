# A project of its own, which uses an installed tilefold.
cmake_minimum_required(VERSION 3.24)
project(tilefold_example LANGUAGES CXX)

find_package(tilefold 0.1 REQUIRED)

add_executable(pool pool.cc)
target_link_libraries(pool PRIVATE tilefold::tilefold)
