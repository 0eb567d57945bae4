extern "C" const char* minitorch_xpu_operators() { return "$operators"; }
