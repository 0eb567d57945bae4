#pragma once

namespace ideep {
inline float sum(const float* values, int count) {
  float total = 0.0f;
  for (int index = 0; index < count; ++index) total += values[index];
  return total;
}
}  // namespace ideep
