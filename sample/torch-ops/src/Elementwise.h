#pragma once

#include <Kernels.h>

namespace stand_in {

// `rule(index)` computes one element. Work-groups are whole, so the last one may reach past the end.
template <typename Rule>
struct Elementwise {
  Rule rule;
  float* output;
  std::size_t count;
  void operator()(sycl::nd_item<1> item) const {
    const std::size_t index = item.get_global_id(0);
    if (index < count) output[index] = rule(index);
  }
};

template <typename Rule>
void launch(sycl::queue& queue, Rule rule, float* output, std::size_t count) {
  constexpr std::size_t kGroup = 64;
  const std::size_t items = (count + kGroup - 1) / kGroup * kGroup;
  if (count == 0) return;
  queue.parallel_for<Elementwise<Rule>>(sycl::nd_range<1>(items, kGroup), Elementwise<Rule>{rule, output, count});
}

}  // namespace stand_in
