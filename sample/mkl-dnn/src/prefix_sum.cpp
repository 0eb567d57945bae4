void dnnl_prefix_sum(float* values, int count) {
  for (int index = 1; index < count; ++index) values[index] += values[index - 1];
}
