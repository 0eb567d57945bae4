#pragma once

#include <cstddef>
#include <sycl/sycl.hpp>

// Each works on `count` contiguous floats in device memory, and returns once the queue has the work.
namespace stand_in {

void fill(sycl::queue& queue, float value, float* output, std::size_t count);
void negate(sycl::queue& queue, const float* input, float* output, std::size_t count);
void relu(sycl::queue& queue, const float* input, float* output, std::size_t count);
void silu(sycl::queue& queue, const float* input, float* output, std::size_t count);

}  // namespace stand_in
