extern "C" const char* minitorch_cpu_kernel_file() { return __FILE__; }
