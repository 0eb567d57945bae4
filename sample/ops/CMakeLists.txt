# Stands for torch-xpu-ops, in the sample and in the real PyTorch tree.
if(WIN32)
  set(driver icx)
  set(host_flags /std:c++17 /MD /EHsc /w)
else()
  set(driver icpx)
  set(host_flags -std=c++17 -fPIC -Wno-deprecated-declarations -Wno-attributes)
endif()
find_program(SYCL_DRIVER ${driver} HINTS "$ENV{CMPLR_ROOT}/bin" NO_DEFAULT_PATH REQUIRED)
set(SYCL_EXECUTABLE "${SYCL_DRIVER}" CACHE FILEPATH "The SYCL compiler")

if(NOT SYCL_DRIVER_RUNS)
  set(test "${CMAKE_CURRENT_BINARY_DIR}/sycl_test")
  file(WRITE "${test}.cpp" "int main() { return SYCL_LANGUAGE_VERSION ? 0 : 1; }\n")
  execute_process(COMMAND "${SYCL_DRIVER}" -fsycl "${test}.cpp" -o "${test}.exe")
  execute_process(COMMAND "${test}.exe" RESULT_VARIABLE failed)
  if(failed)
    message(FATAL_ERROR "Can not run SYCL_CMPLR_TEST")
  endif()
  execute_process(COMMAND ocloc query OCL_DRIVER_VERSION WORKING_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}" OUTPUT_QUIET)
  execute_process(COMMAND "${SYCL_DRIVER}" -fsycl -fsycl-fp64-conv-emu "-###" "${test}.cpp" RESULT_VARIABLE unknown ERROR_QUIET)
  set(SYCL_DRIVER_LACKS_FP64_EMULATION "${unknown}" CACHE INTERNAL "")
  set(SYCL_DRIVER_RUNS ON CACHE INTERNAL "")
endif()

set(targets "$ENV{TORCH_XPU_ARCH_LIST}")
if(NOT targets)
  set(targets pvc,xe-lpg,ats-m150)
endif()
message(STATUS "Compile Intel GPU AOT Targets for ${targets}")
if(targets STREQUAL none)  # as from PyTorch 2.8 on
  set(sycl_flags -fsycl -fsycl-targets=spir64 -fno-sycl-unnamed-lambda)
  set(aot_flags)
else()
  set(sycl_flags -fsycl -fsycl-targets=spir64_gen,spir64 -fno-sycl-unnamed-lambda)
  if(NOT SYCL_DRIVER_LACKS_FP64_EMULATION AND (NOT RELEASE VERSION_GREATER_EQUAL 2.10 OR targets MATCHES "dg2|ats-m"))
    # GPUs without fp64 can then run the kernels that only convert from and to it.
    list(APPEND sycl_flags -fsycl-fp64-conv-emu)
  endif()
  set(TORCH_XPU_ARCH_LIST "${targets}" PARENT_SCOPE)
  # The SPIR-V gets these options too, and a plain CPU device refuses it for them.
  set(aot_flags -Xs "-device ${targets} -options '-cl-poison-unsupported-fp64-kernels'")
endif()
if(SYCL_LIBRARY MATCHES preview)
  list(APPEND sycl_flags -fpreview-breaking-changes)
endif()
if(CMAKE_BUILD_TYPE MATCHES "Deb" AND NOT WIN32)
  list(APPEND host_flags -g)
endif()

set(link_jobs "$ENV{MAX_JOBS}")
if(NOT link_jobs)
  cmake_host_system_information(RESULT link_jobs QUERY NUMBER_OF_LOGICAL_CORES)
endif()

set(SYCL_make2cmake "${CMAKE_CURRENT_SOURCE_DIR}/cmake/make2cmake.cmake")
set(include_folder "${CMAKE_CURRENT_SOURCE_DIR}/src")
list(JOIN host_flags " " host_flags)

# Compiles the kernels into the library, with one device link for them all.
function(add_kernels library)
  set(folder "${CMAKE_CURRENT_BINARY_DIR}/CMakeFiles/${library}.dir")
  foreach(source IN LISTS ARGN)
    get_filename_component(name "${source}" NAME)
    set(object "${folder}/${library}_generated_${name}${CMAKE_CXX_OUTPUT_EXTENSION}")
    if(NOT EXISTS "${object}.depend")
      file(WRITE "${object}.depend" "set(SYCL_DEPEND)\n")
    endif()
    include("${object}.depend")
    set(existing_headers)
    foreach(header IN LISTS SYCL_DEPEND)
      if(EXISTS "${header}")
        list(APPEND existing_headers "${header}")
      endif()
    endforeach()
    configure_file(cmake/compile_kernel.cmake "${object}.cmake" @ONLY)
    add_custom_command(
      OUTPUT "${object}"
      DEPENDS "${source}" "${object}.cmake" ${existing_headers}
      COMMAND "${CMAKE_COMMAND}" -P "${object}.cmake"
      WORKING_DIRECTORY "${folder}"
      COMMENT "Building SYCL object ${name}"
      VERBATIM)
    list(APPEND objects "${object}")
  endforeach()

  set(device_object "${folder}/${library}_sycl_device_obj${CMAKE_CXX_OUTPUT_EXTENSION}")
  add_custom_command(
    OUTPUT "${device_object}"
    DEPENDS ${objects}
    COMMAND "${SYCL_EXECUTABLE}" ${CMAKE_CXX_COMPILE_OPTIONS_PIC} ${sycl_flags} -fsycl-max-parallel-link-jobs=${link_jobs}
            -fsycl-link ${objects} ${aot_flags} -o "${device_object}"
    COMMENT "Building SYCL device link file"
    VERBATIM)
  target_sources(${library} PRIVATE ${objects} "${device_object}")
endfunction()

function(add_kernel_library library)
  if(NOT ARGN)
    return()
  endif()
  add_library(${library} SHARED)
  add_kernels(${library} ${ARGN})
  set_target_properties(${library} PROPERTIES LINKER_LANGUAGE CXX)
  target_link_libraries(${library} PRIVATE "${SYCL_LIBRARY}")
  target_link_libraries(torch_xpu_ops PUBLIC ${library})
  install(TARGETS ${library} LIBRARY DESTINATION lib)
endfunction()

add_library(torch_xpu_ops STATIC src/Registry.cpp)
target_include_directories(torch_xpu_ops PRIVATE src)
# The stand-in for the real tree has no generated code.
include(cmake/Codegen.cmake OPTIONAL)

file(GLOB kernels src/kernels/*.cpp)
if("$ENV{BUILD_SEPARATE_OPS}")
  foreach(source IN LISTS kernels)
    get_filename_component(name "${source}" NAME_WLE)
    add_kernel_library(torch-xpu-ops-sycl-${name} "${source}")
  endforeach()
elseif(RELEASE AND RELEASE VERSION_GREATER_EQUAL 2.5 AND RELEASE VERSION_LESS 2.7 AND NOT WIN32)
  # These releases sort the kernels by name into several libraries, and leave none in the main one.
  set(shape_kernels ${kernels})
  list(FILTER shape_kernels INCLUDE REGEX "/Reverse[^/]*$")
  list(FILTER kernels EXCLUDE REGEX "/Reverse[^/]*$")
  add_kernel_library(torch_xpu_ops_sycl_unary_kernels ${kernels})
  add_kernel_library(torch_xpu_ops_sycl_shape_kernels ${shape_kernels})
else()
  add_kernels(torch_xpu_ops ${kernels})
endif()

if(RELEASE VERSION_GREATER_EQUAL 2.8 AND NOT WIN32)
  include(cmake/later_releases.cmake)
endif()
