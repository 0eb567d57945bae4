// The emulator is a library that is preloaded into the tests. It stands between PyTorch, the SYCL runtime and OpenCL.
// It is C, so that it brings no second C++ runtime into a process.
#pragma once

#define _GNU_SOURCE
#include <dlfcn.h>
#include <stddef.h>
#include <stdint.h>

#include "opencl.h"

#define EXPORTED __attribute__((visibility("default")))

// OpenCL's own function of this name. Python loads its libraries privately, so RTLD_NEXT would not find it.
// Each use looks it up once: every argument of every launch passes through here.
#define REAL(name)                                                                     \
  ({                                                                                   \
    static void* _Atomic real;                                                         \
    if (!real) real = dlsym(dlopen("libOpenCL.so.1", RTLD_LAZY | RTLD_NOLOAD), #name); \
    (__typeof__(name)*)real;                                                           \
  })

// For a kernel that does not ask for a size. Intel's GPU compiler chooses this one or twice as much.
enum { USUAL_SUB_GROUP_SIZE = 16 };

// Cuts a SPIR-V module down, in place, to one kernel and what it calls. Gives the new number of words, which may be
// ADDED_WORDS more than before; or 0 if the module has no such kernel.
enum { ADDED_WORDS = 4 };
size_t keep_one_kernel(uint32_t* module, size_t words, const char* name);
