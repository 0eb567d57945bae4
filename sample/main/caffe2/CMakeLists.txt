set(ops "${PROJECT_SOURCE_DIR}/third_party/torch-xpu-ops")
set(ops_url https://github.com/intel/torch-xpu-ops.git)
file(STRINGS "${PROJECT_SOURCE_DIR}/third_party/xpu.txt" ops_commit)

function(git_or_stop verb)
  execute_process(COMMAND git ${ARGN} RESULT_VARIABLE failed)
  if(failed)
    message(FATAL_ERROR "Fail to ${verb} ${ops_url}")
  endif()
endfunction()

if(NOT EXISTS "${ops}/.git")
  git_or_stop(clone clone --quiet ${ops_url} "${ops}")
endif()
git_or_stop(fetch -C "${ops}" fetch --quiet)
git_or_stop(checkout -C "${ops}" checkout --quiet ${ops_commit})
# By its spelt-out path, as in PyTorch, so that a change to the variable does not move it.
add_subdirectory("${PROJECT_SOURCE_DIR}/third_party/torch-xpu-ops" aten_xpu)
# PyTorch compiles this list into torch.xpu.get_arch_list().
file(WRITE "${CMAKE_BINARY_DIR}/arch_list.txt" "${TORCH_XPU_ARCH_LIST}")

include(ExternalProject)
set(nested_build "${CMAKE_BINARY_DIR}/xpu_mkldnn_proj-prefix/src/xpu_mkldnn_proj-build")
set(nested_library "${nested_build}/${CMAKE_STATIC_LIBRARY_PREFIX}dnnl${CMAKE_STATIC_LIBRARY_SUFFIX}")
if(WIN32)
  set(driver icx)
else()
  set(driver icpx)
endif()
set(DNNL_MAKE_COMMAND cmake --build .)
if(DEFINED ENV{MAX_JOBS})
  # Like upstream's, it starts no second compile while the machine's load is near the number of jobs.
  list(APPEND DNNL_MAKE_COMMAND -j $ENV{MAX_JOBS} -- -l $ENV{MAX_JOBS})
endif()
ExternalProject_Add(xpu_mkldnn_proj
  SOURCE_DIR "${PROJECT_SOURCE_DIR}/third_party/ideep/mkl-dnn"
  PREFIX "${CMAKE_BINARY_DIR}/xpu_mkldnn_proj-prefix"
  CMAKE_ARGS -DCMAKE_CXX_COMPILER=${driver} -DCMAKE_BUILD_TYPE=Release
  BUILD_COMMAND ${DNNL_MAKE_COMMAND}
  BUILD_BYPRODUCTS "${nested_library}"
  INSTALL_COMMAND "")

add_subdirectory("${PROJECT_SOURCE_DIR}/c10/xpu" c10_xpu)
add_library(minitorch_xpu SHARED "${PROJECT_SOURCE_DIR}/c10/xpu/bindings.cpp")
add_dependencies(minitorch_xpu xpu_mkldnn_proj)
target_include_directories(minitorch_xpu PRIVATE "${ops}/src" "${PROJECT_SOURCE_DIR}/aten/src")

# A CPU kernel is compiled for each instruction set, through a file that includes it. The variables have PyTorch's names.
function(add_cpu_kernel NAME)
  set(IMPL "${PROJECT_SOURCE_DIR}/aten/src/ATen/${NAME}")
  set(NEW_IMPL "${CMAKE_BINARY_DIR}/aten/src/ATen/${NAME}.DEFAULT.cpp")
  file(CONFIGURE OUTPUT "${NEW_IMPL}" CONTENT "#include \"@IMPL@\"\n")
  target_sources(minitorch_xpu PRIVATE "${NEW_IMPL}")
endfunction()
add_cpu_kernel(native/cpu/FillKernel.cpp)

# Kernels register themselves, so nothing refers to them.
if(MSVC)
  target_link_libraries(minitorch_xpu PRIVATE torch_xpu_ops)
  target_link_options(minitorch_xpu PRIVATE "-WHOLEARCHIVE:$<TARGET_FILE:torch_xpu_ops>")
else()
  target_link_libraries(minitorch_xpu PRIVATE -Wl,--whole-archive torch_xpu_ops -Wl,--no-whole-archive,--no-as-needed)
endif()
target_link_libraries(minitorch_xpu PRIVATE c10 c10_xpu "${nested_library}" "${SYCL_LIBRARY}")
install(TARGETS minitorch_xpu LIBRARY DESTINATION lib RUNTIME DESTINATION lib)
