#pragma once

#include <ATen/xpu/Registry.h>

#include <algorithm>
#include <sycl/sycl.hpp>

namespace xpu {
// A CPU device vectorises a work-group of this size, and never one of a single item.
constexpr int kGroupSize = 64;

// Rule::at(input, index, count) gives one element of the output.
template <typename Rule>
struct Kernel {
  const float* input;
  float* output;
  int count;
  void operator()(sycl::nd_item<1> item) const {
    int index = item.get_global_id(0);
    if (index < count) output[index] = Rule::at(input, index, count);
  }
};

template <typename Rule>
void launch(const sycl::device& device, float* values, int count) {
  sycl::queue queue(device);
  float* memory = sycl::malloc_shared<float>(2 * count, queue);
  std::copy_n(values, count, memory);
  sycl::nd_range<1> range((count / kGroupSize + 1) * kGroupSize, kGroupSize);
  queue.parallel_for<Kernel<Rule>>(range, Kernel<Rule>{memory, memory + count, count}).wait();
  std::copy_n(memory + count, count, values);
  sycl::free(memory, queue);
}

template <typename Rule>
bool add_kernel(const char* name, Launcher launcher = launch<Rule>) {
  return add(name, launcher);
}
}  // namespace xpu
