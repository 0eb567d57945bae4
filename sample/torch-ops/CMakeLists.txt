# Stands for torch-xpu-ops in the real PyTorch 2.6 tree. README.md says what it has.

# The sample's own machinery: it makes the library torch_xpu_ops of src/Registry.cpp and the kernels in src/kernels.
include(cmake/kernels.cmake)

target_sources(torch_xpu_ops PRIVATE src/ATen/xpu/EmptyTensor.cpp)
target_include_directories(torch_xpu_ops PRIVATE ${TORCH_XPU_OPS_INCLUDE_DIRS})
target_compile_definitions(torch_xpu_ops PRIVATE TORCH_XPU_BUILD_MAIN_LIB AT_PER_OPERATOR_HEADERS)
add_dependencies(torch_xpu_ops ${TORCH_XPU_OPS_PYTORCH_DEPS})

# PyTorch includes ATen/xpu/EmptyTensor.h from here: in its generated RegisterXPU.cpp, and in torch_python's guards.cpp.
target_include_directories(torch_xpu PUBLIC "$<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/src>")
