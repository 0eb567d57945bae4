#pragma once

#include <ATen/core/TensorBase.h>

namespace at::detail {

TORCH_XPU_API TensorBase empty_xpu(IntArrayRef size, const TensorOptions& options);
TORCH_XPU_API TensorBase empty_strided_xpu(IntArrayRef size, IntArrayRef stride, const TensorOptions& options);
TORCH_XPU_API TensorBase empty_strided_xpu(IntArrayRef size, IntArrayRef stride, ScalarType type,
                                           std::optional<Device> device);

}  // namespace at::detail
