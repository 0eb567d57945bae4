#include <ATen/xpu/Launch.h>

struct Square {
  static float at(const float* input, int index, int) { return input[index] * input[index]; }
};

static bool added = xpu::add_kernel<Square>("square");
