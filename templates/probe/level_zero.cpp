// As ATen does from PyTorch 2.11 on.
#include <level_zero/ze_api.h>
