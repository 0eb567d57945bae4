// Each of three headers has a say in the result: one for the device pass, one for the host's, one for both.
#include <ATen/xpu/Launch.h>
#include <ATen/xpu/ScaleFactor.h>

#ifdef __SYCL_DEVICE_ONLY__
#include <ATen/xpu/ScaleDevice.h>
#else
#include <ATen/xpu/ScaleHost.h>
#endif

struct Scale {
  static float at(const float* input, int index, int) { return input[index] * kFactor + kDeviceOffset; }
};

static void launch(const sycl::device& device, float* values, int count) {
  xpu::launch<Scale>(device, values, count);
  for (int index = 0; index < count; ++index) values[index] += kHostOffset;
}

static bool added = xpu::add_kernel<Scale>("scale", launch);
