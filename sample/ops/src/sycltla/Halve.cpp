#include <tla.h>

#include <sycl/sycl.hpp>

struct Halve {
  float* value;
  void operator()() const { *value = tla::halved(*value); }
};

void halve(sycl::queue& queue, float* value) { queue.single_task(Halve{value}).wait(); }
