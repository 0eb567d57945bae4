cmake_minimum_required(VERSION 3.19)
project(Minitorch CXX C)

# The release whose habits it takes on.
string(REGEX MATCH "^[0-9]+[.][0-9]+" RELEASE "$ENV{PYTORCH_BUILD_VERSION}")

# In 2.12 and 2.13, the include reaches the cache only after project(). From 2.14 on, these replace what is there.
foreach(name CMAKE_PROJECT_INCLUDE CMAKE_CXX_COMPILER_LAUNCHER)
  if(DEFINED ENV{${name}} AND RELEASE VERSION_GREATER_EQUAL 2.14)
    cmake_policy(SET CMP0126 NEW)  # as under that release's cmake_minimum_required
    set(${name} "$ENV{${name}}" CACHE STRING "" FORCE)
  elseif(DEFINED ENV{${name}} AND RELEASE VERSION_GREATER_EQUAL 2.12)
    set(${name} "$ENV{${name}}" CACHE STRING "")
  endif()
endforeach()

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_WINDOWS_EXPORT_ALL_SYMBOLS ON)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY "${CMAKE_BINARY_DIR}/lib")
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${CMAKE_BINARY_DIR}/bin")
set(CMAKE_INSTALL_RPATH "$ORIGIN")
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)

option(USE_XPU "Build for Intel GPUs" ON)
option(USE_KINETO "Build the profiler" OFF)
option(USE_NUMPY "Use NumPy" OFF)

find_program(CCACHE_PROGRAM ccache)
if(CCACHE_PROGRAM)
  set(CMAKE_CXX_COMPILER_LAUNCHER "${CCACHE_PROGRAM}" CACHE STRING "")
endif()

if(USE_NUMPY)
  execute_process(COMMAND "${Python_EXECUTABLE}" -c "import numpy" RESULT_VARIABLE no_numpy ERROR_QUIET)
  if(no_numpy)
    message(WARNING "NumPy could not be found. Not building with NumPy.")
    set(USE_NUMPY OFF CACHE BOOL "" FORCE)
  endif()
endif()

if(USE_XPU)
  # PyTorch takes the 2024 compilers' preview ABI, which later ones have as their own.
  if(EXISTS "$ENV{CMPLR_ROOT}/lib/libsycl-preview.so.7")
    set(preview sycl-preview)
  endif()
  find_library(SYCL_LIBRARY NAMES ${preview} sycl7 sycl HINTS "$ENV{CMPLR_ROOT}/lib" NO_DEFAULT_PATH)
  if(NOT DEFINED ENV{CMPLR_ROOT} OR NOT SYCL_LIBRARY)
    message(WARNING "Not compiling with XPU. Could NOT find SYCL.")
    set(USE_XPU OFF CACHE BOOL "" FORCE)
  endif()
endif()

if(USE_XPU AND USE_KINETO)
  find_package(Pti REQUIRED)
  # Its variables differ between releases, so only a rule that names the library shows that the profiler has PTI.
  add_library(kineto SHARED EXCLUDE_FROM_ALL c10/sum.cpp)
  target_link_libraries(kineto PRIVATE Pti::pti_view)
endif()

add_library(c10 SHARED c10/sum.cpp)
target_include_directories(c10 PRIVATE third_party/ideep/include)
install(TARGETS c10 LIBRARY DESTINATION lib RUNTIME DESTINATION lib)

if(USE_XPU)
  add_subdirectory(caffe2)
endif()

add_custom_target(version_file ALL "${Python_EXECUTABLE}" "${PROJECT_SOURCE_DIR}/tools/versioning.py" VERBATIM)
if(SKBUILD)
  install(FILES minitorch/version.py DESTINATION .)
endif()
