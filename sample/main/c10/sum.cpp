#include <ideep.h>

extern "C" float minitorch_host_sum(const float* values, int count) { return ideep::sum(values, count); }

// As PyTorch's error messages do, this puts a source path into the library.
extern "C" const char* minitorch_source_file() { return __FILE__; }
