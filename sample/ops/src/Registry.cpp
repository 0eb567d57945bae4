#include <ATen/xpu/Registry.h>

#include <map>
#include <string>

namespace xpu {
static std::map<std::string, Launcher>& kernels() {
  static std::map<std::string, Launcher> all;
  return all;
}

bool add(const char* name, Launcher launcher) { return kernels().emplace(name, launcher).second; }

bool run(const char* name, const sycl::device& device, float* values, int count) {
  auto found = kernels().find(name);
  if (found == kernels().end()) return false;
  found->second(device, values, count);
  return true;
}
}  // namespace xpu
