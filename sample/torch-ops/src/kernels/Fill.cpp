#include <Elementwise.h>

namespace stand_in {

struct Fill {
  float value;
  float operator()(std::size_t) const { return value; }
};

void fill(sycl::queue& queue, float value, float* output, std::size_t count) {
  launch(queue, Fill{value}, output, count);
}

}  // namespace stand_in
