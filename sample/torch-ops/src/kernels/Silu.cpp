#include <Elementwise.h>

namespace stand_in {

struct Silu {
  const float* input;
  float operator()(std::size_t index) const { return input[index] / (1.0f + sycl::exp(-input[index])); }
};

void silu(sycl::queue& queue, const float* input, float* output, std::size_t count) {
  launch(queue, Silu{input}, output, count);
}

}  // namespace stand_in
