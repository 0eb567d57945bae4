# Stands for oneDNN: a project of its own, compiled by the SYCL compiler with plain `g++` as the host's.
cmake_minimum_required(VERSION 3.19)
project(dnnl CXX)

add_library(dnnl STATIC src/prefix_sum.cpp)
target_compile_options(dnnl PRIVATE -fsycl)
if(NOT WIN32)
  target_compile_options(dnnl PRIVATE -fsycl-host-compiler=g++ "-fsycl-host-compiler-options=-std=c++17 -fPIC -w")
endif()
