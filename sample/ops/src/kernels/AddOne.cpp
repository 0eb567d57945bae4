#include <ATen/xpu/Launch.h>

struct AddOne {
  static float at(const float* input, int index, int) { return input[index] + 1.0f; }
};

static bool added = xpu::add_kernel<AddOne>("add_one");
