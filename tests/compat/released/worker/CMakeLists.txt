cmake_minimum_required(VERSION 3.22)
project(worker LANGUAGES CXX)

find_package(Hearth 0.1 REQUIRED)
add_executable(worker worker.cc)
target_link_libraries(worker PRIVATE Hearth::cpu_worker)
