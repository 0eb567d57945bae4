// The part of OpenCL's interface that the emulator uses, so that it compiles without OpenCL's headers.
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef int32_t cl_int;
typedef uint32_t cl_uint;
typedef struct context* cl_context;
typedef struct device* cl_device_id;
typedef struct kernel* cl_kernel;
typedef struct program* cl_program;

enum { CL_SUCCESS = 0, CL_INVALID_VALUE = -30, CL_INVALID_KERNEL_NAME = -46 };
enum {
  CL_DEVICE_MAX_WORK_GROUP_SIZE = 0x1004,
  CL_DEVICE_NAME = 0x102b,
  CL_PROGRAM_CONTEXT = 0x1161,
  CL_PROGRAM_DEVICES = 0x1163,
  CL_PROGRAM_BINARY_SIZES = 0x1165,
  CL_PROGRAM_BINARIES = 0x1166,
  CL_PROGRAM_IL = 0x1169,
  CL_PROGRAM_BUILD_LOG = 0x1183,
  CL_KERNEL_WORK_GROUP_SIZE = 0x11b0,
  CL_DEVICE_SUB_GROUP_SIZES_INTEL = 0x4108,
};

cl_int clGetDeviceInfo(cl_device_id, cl_uint, size_t, void*, size_t*);
cl_int clGetKernelWorkGroupInfo(cl_kernel, cl_device_id, cl_uint, size_t, void*, size_t*);
cl_int clGetProgramInfo(cl_program, cl_uint, size_t, void*, size_t*);
cl_int clGetProgramBuildInfo(cl_program, cl_device_id, cl_uint, size_t, void*, size_t*);
cl_program clCreateProgramWithIL(cl_context, const void*, size_t, cl_int*);
cl_program clCreateProgramWithBinary(cl_context, cl_uint, const cl_device_id*, const size_t*, const unsigned char**,
                                     cl_int*, cl_int*);
cl_int clBuildProgram(cl_program, cl_uint, const cl_device_id*, const char*, void (*)(cl_program, void*), void*);
cl_int clReleaseProgram(cl_program);
cl_kernel clCreateKernel(cl_program, const char*, cl_int*);
cl_int clSetKernelArg(cl_kernel, cl_uint, size_t, const void*);
