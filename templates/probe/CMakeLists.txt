# Looks for the libraries that the nested oneDNN, Kineto and ATen need, in the way that each of them does.
cmake_minimum_required(VERSION 3.19)
project(probe CXX C)

find_library(OPENCL_LIBRARY OpenCL PATHS ENV LIBRARY_PATH)
if(NOT OPENCL_LIBRARY)
  message(FATAL_ERROR "Could NOT find OpenCL in LIBRARY_PATH, where oneDNN looks for it.")
endif()

if(WITH_PTI)
  find_package(Pti REQUIRED)
  add_library(uses_pti OBJECT pti.cpp)
  target_link_libraries(uses_pti PRIVATE Pti::pti_view)
  target_compile_features(uses_pti PRIVATE cxx_std_17)
endif()

if(WITH_LEVEL_ZERO)
  add_library(uses_level_zero OBJECT level_zero.cpp)
  target_include_directories(uses_level_zero PRIVATE "$ENV{CMPLR_ROOT}/include" "$ENV{CMPLR_ROOT}/include/sycl")
endif()
