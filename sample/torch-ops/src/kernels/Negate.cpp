#include <Elementwise.h>

namespace stand_in {

struct Negate {
  const float* input;
  float operator()(std::size_t index) const { return -input[index]; }
};

void negate(sycl::queue& queue, const float* input, float* output, std::size_t count) {
  launch(queue, Negate{input}, output, count);
}

}  // namespace stand_in
