#pragma once

#include <ATen/xpu/Registry.h>

#include <algorithm>
#include <sycl/sycl.hpp>

namespace xpu {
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

// `enqueue` gets room for twice the range's items, with the values first, and says where it leaves the results.
template <typename Enqueue>
void with_copy_on(const sycl::device& device, float* values, int count, Enqueue enqueue) {
  size_t items = (count + kGroupSize - 1) / kGroupSize * kGroupSize;
  sycl::queue queue(device);
  float *memory = sycl::malloc_shared<float>(2 * items, queue), *results;
  std::copy_n(values, count, memory);
  queue.submit([&](sycl::handler& handler) { results = enqueue(handler, memory, {items, kGroupSize}); }).wait();
  std::copy_n(results, count, values);
  sycl::free(memory, queue);
}

template <typename Rule>
void launch(const sycl::device& device, float* values, int count) {
  with_copy_on(device, values, count, [&](sycl::handler& handler, float* memory, sycl::nd_range<1> range) {
    handler.parallel_for<Kernel<Rule>>(range, Kernel<Rule>{memory, memory + count, count});
    return memory + count;
  });
}

template <typename Rule>
bool add_kernel(const char* name, Launcher launcher = launch<Rule>) {
  return add(name, launcher);
}
}  // namespace xpu
