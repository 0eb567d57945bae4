// One named kernel, built the way torch-xpu-ops builds its own. Exits 77 if there is no device to run it on.
#include <sycl/sycl.hpp>

#include <cstdio>

struct Double {
  float* values;
  void operator()(sycl::nd_item<1> item) const { values[item.get_global_id(0)] = 2.0f * item.get_global_id(0); }
};

int main() {
  if (sycl::device::get_devices().empty()) return 77;
  sycl::queue queue;
  float* values = sycl::malloc_shared<float>(4, queue);
  queue.parallel_for<Double>(sycl::nd_range<1>(4, 1), Double{values}).wait_and_throw();
  std::puts(queue.get_device().get_info<sycl::info::device::name>().c_str());
  return values[3] == 6.0f ? 0 : 1;
}
