"""Runs a kernel whose answers are known on the emulated device. It needs no compiler and no PyTorch.

The kernel has what the CPU runtime has been seen to get wrong: maths in vectorised work-groups, and sub-groups.
"""

import ctypes
import math
import sys

GROUP, COUNT = 64, 256
SOURCE = b"""
kernel void known(global float* result) {
  size_t id = get_global_id(0);
  local float powers[64];
  powers[get_local_id(0)] = exp(id / 64.0f);
  barrier(CLK_LOCAL_MEM_FENCE);
  result[id] = powers[63 - get_local_id(0)] + sub_group_reduce_add(1.0f) - get_sub_group_size();
}
"""
DEVICE_TYPE_CPU, WRITE_ONLY = 2, 2

ctypes.CDLL("libOpenCL.so.1", ctypes.RTLD_GLOBAL)
# Through the emulator, which is preloaded.
opencl = ctypes.CDLL(None)
size, pointer_to = ctypes.c_size_t, ctypes.byref


def call(name, *arguments):
    code = getattr(opencl, name)(*arguments)
    if code:
        sys.exit(f"{name} failed with code {code}.")


def create(name, *arguments):
    function, code = getattr(opencl, name), ctypes.c_int()
    function.restype = ctypes.c_void_p
    made = function(*arguments, pointer_to(code))
    if code.value:
        sys.exit(f"{name} failed with code {code.value}.")
    return ctypes.c_void_p(made)


platform, device, results = ctypes.c_void_p(), ctypes.c_void_p(), (ctypes.c_float * COUNT)()
call("clGetPlatformIDs", 1, pointer_to(platform), None)
call("clGetDeviceIDs", platform, ctypes.c_uint64(DEVICE_TYPE_CPU), 1, pointer_to(device), None)
context = create("clCreateContext", None, 1, pointer_to(device), None, None)
queue = create("clCreateCommandQueueWithProperties", context, device, None)
program = create("clCreateProgramWithSource", context, 1, pointer_to(ctypes.c_char_p(SOURCE)), None)
call("clBuildProgram", program, 0, None, b"-cl-std=CL2.0", None, None)
kernel = create("clCreateKernel", program, b"known")
bytes_in_all = size(ctypes.sizeof(results))
buffer = create("clCreateBuffer", context, ctypes.c_uint64(WRITE_ONLY), bytes_in_all, None)
call("clSetKernelArg", kernel, 0, size(ctypes.sizeof(buffer)), pointer_to(buffer))
call("clEnqueueNDRangeKernel", queue, kernel, 1, None, pointer_to(size(COUNT)), pointer_to(size(GROUP)), 0, None, None)
call("clEnqueueReadBuffer", queue, buffer, 1, size(0), bytes_in_all, results, 0, None, None)

for index, found in enumerate(results):
    mirrored = index ^ (GROUP - 1)
    if not math.isclose(found, math.exp(mirrored / GROUP), rel_tol=1e-4):
        sys.exit(f"The device computes exp({mirrored / GROUP}) as {found}.")
