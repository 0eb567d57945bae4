#include <ATen/Context.h>
#include <ATen/EmptyTensor.h>
#include <ATen/xpu/EmptyTensor.h>
#include <c10/core/DeviceGuard.h>
#include <c10/xpu/XPUCachingAllocator.h>

namespace at::detail {
namespace {

constexpr c10::DispatchKeySet kKeys(c10::DispatchKey::XPU);

// While the guard lives, the allocator serves the device that the options name.
c10::DeviceGuard on_device_of(const TensorOptions& options) {
  at::globalContext().lazyInitDevice(c10::DeviceType::XPU);
  return c10::DeviceGuard(options.device());
}

}  // namespace

TensorBase empty_xpu(IntArrayRef size, const TensorOptions& options) {
  const auto guard = on_device_of(options);
  const auto type = c10::typeMetaToScalarType(options.dtype());
  return empty_generic(size, c10::xpu::XPUCachingAllocator::get(), kKeys, type, options.memory_format_opt());
}

TensorBase empty_strided_xpu(IntArrayRef size, IntArrayRef stride, const TensorOptions& options) {
  const auto guard = on_device_of(options);
  const auto type = c10::typeMetaToScalarType(options.dtype());
  return empty_strided_generic(size, stride, c10::xpu::XPUCachingAllocator::get(), kKeys, type);
}

TensorBase empty_strided_xpu(IntArrayRef size, IntArrayRef stride, ScalarType type, std::optional<Device> device) {
  return empty_strided_xpu(size, stride, TensorOptions().dtype(type).device(device));
}

}  // namespace at::detail
