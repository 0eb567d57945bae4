#include <ATen/xpu/Launch.h>

struct Reverse {
  static float at(const float* input, int index, int count) { return input[count - 1 - index]; }
};

static bool added = xpu::add_kernel<Reverse>("reverse");
