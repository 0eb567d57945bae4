// Lists devices as PyTorch does: only GPUs, and only those of Level Zero.
#include <string>
#include <sycl/device.hpp>
#include <sycl/platform.hpp>

static const sycl::device* first_gpu() {
  for (const auto& platform : sycl::platform::get_platforms()) {
    if (platform.get_backend() != sycl::backend::ext_oneapi_level_zero) continue;
    for (const auto& device : platform.get_devices()) {
      if (device.is_gpu()) return new sycl::device(device);
    }
  }
  return nullptr;
}

const sycl::device* c10_xpu_device() {
  static const sycl::device* device = first_gpu();
  return device;
}

extern "C" const char* minitorch_device_name() {
  static std::string name = c10_xpu_device() ? c10_xpu_device()->get_info<sycl::info::device::name>() : "";
  return name.c_str();
}
