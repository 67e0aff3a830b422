# A project of its own, which builds against an installed tilec. docs/c-api.md has the commands.
cmake_minimum_required(VERSION 3.21)
project(normalise LANGUAGES CXX)

set(PACKAGES "" CACHE PATH "The folder that holds liger_kernel")
set(CHIPS cpu cuda level-zero CACHE STRING "What to compile the kernels for")

find_package(tilec 0.1 REQUIRED)
tilec_add_library(kernels FILES liger.tile TARGETS ${CHIPS} INCLUDE_DIRECTORIES ${PACKAGES})

add_executable(normalise normalise.cpp)
target_compile_features(normalise PRIVATE cxx_std_17)
target_link_libraries(normalise PRIVATE kernels)
