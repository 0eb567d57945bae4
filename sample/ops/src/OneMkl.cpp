#include <algorithm>
#include <oneapi/mkl/blas.hpp>

extern "C" float minitorch_onemkl_sum(const float* values, int count) {
  sycl::queue queue;
  float* memory = sycl::malloc_shared<float>(count + 1, queue);
  std::copy_n(values, count, memory);
  oneapi::mkl::blas::column_major::asum(queue, count, memory, 1, memory + count).wait();
  float sum = memory[count];
  sycl::free(memory, queue);
  return sum;
}
