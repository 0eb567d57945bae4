// Compiles each kernel alone, at its first use, and keeps it on disk.
//
// An image holds all the kernels of a source file, for every data type. The CPU runtime takes minutes for such an
// image, and a fraction of a second for the one kernel that is asked for.
#include "emulator.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>
#include <utime.h>

// In place of the image's own, which are meant for ocloc and which the CPU runtime refuses.
#define OPTIONS "-cl-fp32-correctly-rounded-divide-sqrt"

typedef struct {
  cl_context context;
  cl_device_id device;
} Target;

// 0 for a program that was not made from SPIR-V.
static size_t spirv_size(cl_program program) {
  size_t size = 0;
  REAL(clGetProgramInfo)(program, CL_PROGRAM_IL, 0, NULL, &size);
  return size;
}

// 128-bit FNV-1a.
static unsigned __int128 digest(const void* bytes, size_t size) {
  const unsigned __int128 prime = (unsigned __int128)1 << 88 | 0x13b;
  unsigned __int128 hash = (unsigned __int128)0x6c62272e07bb0142 << 64 | 0x62b821756295c58d;
  for (size_t index = 0; index < size; ++index) hash = (hash ^ ((const unsigned char*)bytes)[index]) * prime;
  return hash;
}

// A stored kernel is the digest of its machine code, and that code. NULL if the file is missing or damaged.
static cl_program load(const char* path, Target target) {
  FILE* file = fopen(path, "rb");
  if (!file) return NULL;
  utime(path, NULL);
  fseek(file, 0, SEEK_END);
  size_t size = ftell(file);
  rewind(file);
  unsigned char* code = malloc(size);
  unsigned __int128 recorded = 0;
  size = fread(&recorded, sizeof recorded, 1, file) ? fread(code, 1, size, file) : 0;
  fclose(file);
  cl_program program = NULL;
  if (recorded == digest(code, size)) {
    const unsigned char* codes[] = {code};
    program = REAL(clCreateProgramWithBinary)(target.context, 1, &target.device, &size, codes, NULL, NULL);
  }
  free(code);
  if (!program || REAL(clBuildProgram)(program, 0, NULL, OPTIONS, NULL, NULL) == CL_SUCCESS) return program;
  REAL(clReleaseProgram)(program);
  return NULL;
}

static void store(const char* path, cl_program program) {
  char partial[PATH_MAX + 8];
  snprintf(partial, sizeof partial, "%s.XXXXXX", path);
  FILE* file = fdopen(mkstemp(partial), "wb");
  if (!file) return;
  fchmod(fileno(file), 0644);  // Several users may share the cache.
  size_t size = 0;
  REAL(clGetProgramInfo)(program, CL_PROGRAM_BINARY_SIZES, sizeof size, &size, NULL);
  unsigned char* code = malloc(size);
  REAL(clGetProgramInfo)(program, CL_PROGRAM_BINARIES, sizeof code, &code, NULL);
  unsigned __int128 hash = digest(code, size);
  fwrite(&hash, sizeof hash, 1, file);
  fwrite(code, 1, size, file);
  free(code);
  if (fclose(file) || rename(partial, path)) unlink(partial);
}

static void print_log(cl_program program, Target target) {
  size_t size = 0;
  REAL(clGetProgramBuildInfo)(program, target.device, CL_PROGRAM_BUILD_LOG, 0, NULL, &size);
  char* log = calloc(size + 1, 1);
  REAL(clGetProgramBuildInfo)(program, target.device, CL_PROGRAM_BUILD_LOG, size, log, NULL);
  fprintf(stderr, "The emulated device cannot compile a kernel:\n%s\n", log);
  free(log);
}

static cl_program load_or_compile(const uint32_t* spirv, size_t size, Target target) {
  char path[PATH_MAX];
  unsigned __int128 hash = digest(spirv, size);
  snprintf(path, sizeof path, "%s/%016lx%016lx", getenv("_XPUBUILD_KERNELS"), (uint64_t)(hash >> 64), (uint64_t)hash);
  cl_program program = load(path, target);
  if (program) return program;
  program = REAL(clCreateProgramWithIL)(target.context, spirv, size, NULL);
  if (REAL(clBuildProgram)(program, 0, NULL, OPTIONS, NULL, NULL) == CL_SUCCESS) {
    store(path, program);
  } else {
    print_log(program, target);
  }
  return program;
}

EXPORTED cl_int clBuildProgram(cl_program program, cl_uint count, const cl_device_id* devices, const char* options,
                               void (*notify)(cl_program, void*), void* data) {
  if (!spirv_size(program)) return REAL(clBuildProgram)(program, count, devices, options, notify, data);
  if (notify) notify(program, data);
  return CL_SUCCESS;
}

EXPORTED cl_kernel clCreateKernel(cl_program program, const char* name, cl_int* error) {
  size_t size = spirv_size(program);
  if (!size) return REAL(clCreateKernel)(program, name, error);

  Target target;
  uint32_t* spirv = malloc(size + ADDED_WORDS * sizeof *spirv);
  REAL(clGetProgramInfo)(program, CL_PROGRAM_CONTEXT, sizeof target.context, &target.context, NULL);
  REAL(clGetProgramInfo)(program, CL_PROGRAM_DEVICES, sizeof target.device, &target.device, NULL);
  REAL(clGetProgramInfo)(program, CL_PROGRAM_IL, size, spirv, NULL);
  size_t words = keep_one_kernel(spirv, size / sizeof *spirv, name);

  cl_kernel kernel = NULL;
  if (words) {
    cl_program alone = load_or_compile(spirv, words * sizeof *spirv, target);
    kernel = REAL(clCreateKernel)(alone, name, error);
    REAL(clReleaseProgram)(alone);
  } else if (error) {
    *error = CL_INVALID_KERNEL_NAME;
  }
  free(spirv);
  return kernel;
}
