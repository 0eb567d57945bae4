#include <ATen/xpu/Registry.h>

#include <map>
#include <string>

namespace xpu {
static std::map<std::string, Operations>& kernels() {
  static std::map<std::string, Operations> all;
  return all;
}

bool add(const char* name, Operations operations) { return kernels().emplace(name, operations).second; }

bool run(const char* name, float* values, int count) {
  auto found = kernels().find(name);
  if (found == kernels().end()) return false;
  found->second.launch(values, count);
  return true;
}

const char* device_name() { return kernels().begin()->second.device_name(); }
bool device_is_gpu() { return kernels().begin()->second.device_is_gpu(); }
}  // namespace xpu
