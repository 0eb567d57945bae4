// Shows the CPU device to PyTorch as a GPU, with a GPU's limits.
#include "emulator.h"

#include <stdbool.h>
#include <string.h>

// With the CPU's own, which are larger, reductions such as argmax give wrong results.
static const size_t SUB_GROUP_SIZES[] = {USUAL_SUB_GROUP_SIZE, 2 * USUAL_SUB_GROUP_SIZE};
static const size_t WORK_GROUP_SIZE = 1024;
static const char NAME[] = "Emulated XPU";

static cl_int answer(const void* value, size_t size, size_t room, void* result, size_t* result_size) {
  if (result && room < size) return CL_INVALID_VALUE;
  if (result) memcpy(result, value, size);
  if (result_size) *result_size = size;
  return CL_SUCCESS;
}

EXPORTED cl_int clGetDeviceInfo(cl_device_id device, cl_uint what, size_t room, void* result, size_t* size) {
  switch (what) {
    case CL_DEVICE_NAME:
      return answer(NAME, sizeof NAME, room, result, size);
    case CL_DEVICE_SUB_GROUP_SIZES_INTEL:
      return answer(SUB_GROUP_SIZES, sizeof SUB_GROUP_SIZES, room, result, size);
    case CL_DEVICE_MAX_WORK_GROUP_SIZE:
      return answer(&WORK_GROUP_SIZE, sizeof WORK_GROUP_SIZE, room, result, size);
    default:
      return REAL(clGetDeviceInfo)(device, what, room, result, size);
  }
}

EXPORTED cl_int clGetKernelWorkGroupInfo(cl_kernel kernel, cl_device_id device, cl_uint what, size_t room,
                                         void* result, size_t* size) {
  if (what == CL_KERNEL_WORK_GROUP_SIZE) return answer(&WORK_GROUP_SIZE, sizeof WORK_GROUP_SIZE, room, result, size);
  return REAL(clGetKernelWorkGroupInfo)(kernel, device, what, room, result, size);
}

// PyTorch lists only Level Zero's GPUs. Every other caller, and above all the SYCL runtime, must get the truth.

#define GET_BACKEND "_ZNK4sycl3_V18platform11get_backendEv"
#define IS_GPU "_ZNK4sycl3_V16device6is_gpuEv"
enum { LEVEL_ZERO = 2 };  // in sycl::backend

static const char* library_at(const void* address) {
  Dl_info place;
  return dladdr(address, &place) ? place.dli_fname : "";
}

static bool lists_devices(const char* library) { return strstr(library, "/libc10_xpu.so"); }

// The function that this library would have called without us.
static void* real_function(const char* name, const char* library) {
  void* next = dlsym(RTLD_NEXT, name);
  return next ? next : dlsym(dlopen(library, RTLD_LAZY | RTLD_NOLOAD), name);
}

EXPORTED char get_backend(const void* platform) __asm__(GET_BACKEND);
char get_backend(const void* platform) {
  const char* caller = library_at(__builtin_return_address(0));
  if (lists_devices(caller)) return LEVEL_ZERO;
  return ((__typeof__(get_backend)*)real_function(GET_BACKEND, caller))(platform);
}

EXPORTED bool is_gpu(const void* device) __asm__(IS_GPU);
bool is_gpu(const void* device) {
  const char* caller = library_at(__builtin_return_address(0));
  return lists_devices(caller) || ((__typeof__(is_gpu)*)real_function(IS_GPU, caller))(device);
}

// A GPU gives out local memory in kilobytes, and torch-xpu-ops' reductions of a few elements write past the bytes
// that they ask for. The CPU runtime keeps local memory on the stack, where that crashes or gives wrong numbers.
EXPORTED cl_int clSetKernelArg(cl_kernel kernel, cl_uint index, size_t size, const void* value) {
  enum { LEAST_BYTES = 4096 };
  // A null buffer has no value either, and refuses this size.
  if (!value && size < LEAST_BYTES && REAL(clSetKernelArg)(kernel, index, LEAST_BYTES, NULL) == CL_SUCCESS) {
    return CL_SUCCESS;
  }
  return REAL(clSetKernelArg)(kernel, index, size, value);
}
