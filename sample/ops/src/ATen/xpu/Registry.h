#pragma once

namespace xpu {
struct Operations {
  void (*launch)(float* values, int count);
  const char* (*device_name)();
  bool (*device_is_gpu)();
};

bool add(const char* name, Operations operations);
bool run(const char* name, float* values, int count);
const char* device_name();
bool device_is_gpu();
}  // namespace xpu
