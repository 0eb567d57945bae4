#include <ATen/xpu/Registry.h>

const sycl::device* c10_xpu_device();
void dnnl_prefix_sum(float* values, int count);

extern "C" int minitorch_run(const char* name, float* values, int count) {
  return xpu::run(name, *c10_xpu_device(), values, count);
}
extern "C" void minitorch_prefix_sum(float* values, int count) { dnnl_prefix_sum(values, count); }
