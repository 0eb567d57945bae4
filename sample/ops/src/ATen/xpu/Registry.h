#pragma once

namespace sycl {
inline namespace _V1 {
class device;
}
}  // namespace sycl

namespace xpu {
using Launcher = void (*)(const sycl::device& device, float* values, int count);

bool add(const char* name, Launcher launcher);
bool run(const char* name, const sycl::device& device, float* values, int count);
}  // namespace xpu
