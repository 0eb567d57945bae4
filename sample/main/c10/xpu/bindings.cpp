#include <ATen/xpu/Registry.h>

void dnnl_prefix_sum(float* values, int count);

extern "C" const char* minitorch_device_name() { return xpu::device_name(); }
extern "C" int minitorch_device_is_gpu() { return xpu::device_is_gpu(); }
extern "C" int minitorch_run(const char* name, float* values, int count) { return xpu::run(name, values, count); }
extern "C" void minitorch_prefix_sum(float* values, int count) { dnnl_prefix_sum(values, count); }
