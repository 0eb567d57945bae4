// As in torch-xpu-ops, the kernels of one file share one image.
#include <ATen/xpu/Launch.h>

struct Square {
  static float at(const float* input, int index, int) { return input[index] * input[index]; }
};

struct Exp {
  static float at(const float* input, int index, int) { return sycl::exp(input[index]); }
};

static bool added = xpu::add_kernel<Square>("square") && xpu::add_kernel<Exp>("exp");
