#include <ATen/xpu/Launch.h>

struct Relu {
  static float at(const float* input, int index, int) { return input[index] > 0.0f ? input[index] : 0.0f; }
};

static bool added = xpu::add_kernel<Relu>("relu");
