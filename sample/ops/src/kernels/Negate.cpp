#include <ATen/xpu/Launch.h>

struct Negate {
  static float at(const float* input, int index, int) { return -input[index]; }
};

static bool added = xpu::add_kernel<Negate>("negate");
