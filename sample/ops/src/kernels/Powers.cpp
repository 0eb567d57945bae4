// As in torch-xpu-ops, the kernels of one file share one image.
#include <ATen/xpu/Launch.h>

struct Square {
  static float at(const float* input, int index, int) { return input[index] * input[index]; }
};

// Of each work-group's values. Like torch-xpu-ops' reductions, it counts on the sub-group sizes that the device lists.
struct Softmax {
  float* values;
  int count;
  sycl::local_accessor<float> sums;
  void operator()(sycl::nd_item<1> item) const {
    auto sub_group = item.get_sub_group();
    int index = item.get_global_id(0);
    float power = index < count ? sycl::exp(values[index]) : 0;
    if (item.get_local_id(0) < sums.size()) sums[item.get_local_id(0)] = 0;
    sycl::group_barrier(item.get_group());
    sums[sub_group.get_group_linear_id()] = sycl::reduce_over_group(sub_group, power, sycl::plus<float>());
    sycl::group_barrier(item.get_group());
    float total = 0;
    for (float sum : sums) total += sum;
    values[index] = power / total;
  }
};

static void softmax(const sycl::device& device, float* values, int count) {
  auto sizes = device.get_info<sycl::info::device::sub_group_sizes>();
  size_t most_sub_groups = xpu::kGroupSize / *std::min_element(sizes.begin(), sizes.end());
  xpu::with_copy_on(device, values, count, [&](sycl::handler& handler, float* memory, sycl::nd_range<1> range) {
    handler.parallel_for<Softmax>(range, Softmax{memory, count, sycl::local_accessor<float>(most_sub_groups, handler)});
    return memory;
  });
}

static bool added = xpu::add_kernel<Square>("square") && xpu::add("softmax", softmax);
