#include <Elementwise.h>

namespace stand_in {

struct Relu {
  const float* input;
  float operator()(std::size_t index) const { return input[index] < 0.0f ? 0.0f : input[index]; }
};

void relu(sycl::queue& queue, const float* input, float* output, std::size_t count) {
  launch(queue, Relu{input}, output, count);
}

}  // namespace stand_in
