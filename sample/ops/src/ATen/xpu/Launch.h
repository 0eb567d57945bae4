#pragma once

#include <ATen/xpu/Registry.h>

#include <algorithm>
#include <string>
#include <sycl/sycl.hpp>

namespace xpu {
// Rule::at(input, index, count) gives one element of the output.
template <typename Rule>
struct Kernel {
  const float* input;
  float* output;
  int count;
  void operator()(sycl::nd_item<1> item) const {
    int index = item.get_global_id(0);
    output[index] = Rule::at(input, index, count);
  }
};

template <typename Rule>
void launch(float* values, int count) {
  sycl::queue queue;
  float* memory = sycl::malloc_shared<float>(2 * count, queue);
  std::copy_n(values, count, memory);
  queue.parallel_for<Kernel<Rule>>(sycl::nd_range<1>(count, 1), Kernel<Rule>{memory, memory + count, count}).wait();
  std::copy_n(memory + count, count, values);
  sycl::free(memory, queue);
}

inline const char* default_device_name() {
  static std::string name =
      sycl::device::get_devices().empty() ? "" : sycl::device().get_info<sycl::info::device::name>();
  return name.c_str();
}

inline bool default_device_is_gpu() { return sycl::device().is_gpu(); }

template <typename Rule>
bool add_kernel(const char* name, void (*launcher)(float*, int) = launch<Rule>) {
  return add(name, {launcher, default_device_name, default_device_is_gpu});
}
}  // namespace xpu
