// The numbers here are those of the SPIR-V specification.
#include "emulator.h"

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

enum { ID_BOUND = 3, HEADER_WORDS = 5 };
enum {
  OP_NAME = 5,
  OP_EXT_INST_IMPORT = 11,
  OP_EXT_INST = 12,
  OP_ENTRY_POINT = 15,
  OP_EXECUTION_MODE = 16,
  OP_FUNCTION = 54,
  OP_FUNCTION_END = 56,
  OP_FUNCTION_CALL = 57,
  OP_DECORATE = 71,
  OP_CONTROL_BARRIER = 224,
  OP_EXECUTION_MODE_ID = 331,
  OP_DECORATE_ID = 332,
  OP_FUNCTION_POINTER = 5600,
};

enum { MODE_VEC_TYPE_HINT = 30, MODE_SUBGROUP_SIZE = 35, ONE_FLOAT = 1 << 16 | 5 };
enum { DECORATION_BUILT_IN = 11, FIRST_SUBGROUP_BUILT_IN = 36, LAST_SUBGROUP_BUILT_IN = 41 };

typedef struct {
  uint32_t* start;  // after the header
  uint32_t* end;
  uint32_t bound;
  uint32_t kernel;
  uint32_t opencl_library;
  bool has_subgroup_size;
  bool cooperates;  // its work-items know of each other
  // By id:
  uint32_t** functions;
  bool* is_used;
  bool* is_of_subgroup;
} Module;

static uint32_t opcode(const uint32_t* instruction) { return *instruction & 0xffff; }
static uint32_t length(const uint32_t* instruction) { return *instruction >> 16; }

static void index_module(Module* module, const char* name) {
  for (uint32_t* at = module->start; at < module->end; at += length(at)) {
    if (opcode(at) == OP_FUNCTION) module->functions[at[2]] = at;
    if (opcode(at) == OP_ENTRY_POINT && !strcmp((char*)&at[3], name)) module->kernel = at[2];
    if (opcode(at) == OP_EXT_INST_IMPORT && !strcmp((char*)&at[2], "OpenCL.std")) module->opencl_library = at[1];
    if (opcode(at) == OP_EXECUTION_MODE && at[1] == module->kernel && at[2] == MODE_SUBGROUP_SIZE) {
      module->has_subgroup_size = true;
    }
    if (opcode(at) == OP_DECORATE && at[2] == DECORATION_BUILT_IN) {
      module->is_of_subgroup[at[1]] = FIRST_SUBGROUP_BUILT_IN <= at[3] && at[3] <= LAST_SUBGROUP_BUILT_IN;
    }
  }
}

static bool involves_a_group(const Module* module, const uint32_t* instruction) {
  for (uint32_t place = 1; place < length(instruction); ++place) {
    if (instruction[place] < module->bound && module->is_of_subgroup[instruction[place]]) return true;
  }
  uint32_t code = opcode(instruction);
  bool is_group = 259 <= code && code <= 271, is_non_uniform = 333 <= code && code <= 366;
  bool is_intels_subgroup = 5571 <= code && code <= 5578;
  return code == OP_CONTROL_BARRIER || is_group || is_non_uniform || is_intels_subgroup;
}

// An instruction's result is one of its first two operands. A number that is taken for an id only keeps a needless
// decoration.
static void use_result(Module* module, const uint32_t* instruction) {
  for (uint32_t place = 1; place <= 2 && place < length(instruction); ++place) {
    uint32_t id = instruction[place];
    if (id < module->bound && !module->functions[id]) module->is_used[id] = true;
  }
}

static void use_function(Module* module, uint32_t id) {
  if (module->is_used[id]) return;
  module->is_used[id] = true;
  for (uint32_t* at = module->functions[id]; opcode(at) != OP_FUNCTION_END; at += length(at)) {
    use_result(module, at);
    module->cooperates |= involves_a_group(module, at);
    if (opcode(at) == OP_FUNCTION_CALL) use_function(module, at[3]);
  }
}

static bool describes_an_id(const uint32_t* instruction) {
  uint32_t code = opcode(instruction);
  return code == OP_NAME || code == OP_DECORATE || code == OP_DECORATE_ID;
}

static void use_globals(Module* module) {
  for (uint32_t* at = module->start; opcode(at) != OP_FUNCTION; at += length(at)) {
    if (!describes_an_id(at)) use_result(module, at);
    if (opcode(at) == OP_FUNCTION_POINTER) use_function(module, at[3]);
  }
}

static bool is_kept(const Module* module, const uint32_t* instruction) {
  switch (opcode(instruction)) {
    case OP_ENTRY_POINT:
      return instruction[2] == module->kernel;
    case OP_EXECUTION_MODE:
    case OP_EXECUTION_MODE_ID:
      return instruction[1] == module->kernel;
    case OP_EXT_INST:  // The other libraries are debug information, which names every function.
      return instruction[3] == module->opencl_library;
    default:
      return !describes_an_id(instruction) || module->is_used[instruction[1]];
  }
}

static uint32_t* drop_the_unused(const Module* module) {
  uint32_t* end = module->start;
  bool is_in_unused_function = false;
  for (uint32_t *at = module->start, size; at < module->end; at += size) {
    size = length(at);
    if (opcode(at) == OP_FUNCTION) is_in_unused_function = !module->is_used[at[2]];
    if (is_in_unused_function || !is_kept(module, at)) continue;
    memmove(end, at, size * sizeof *at);
    end += size;
  }
  return end;
}

// Work-items that cooperate run in lockstep, in sub-groups of a GPU's size: the runtime would choose a size that
// PyTorch was not told of. Any other kernel is left scalar, which compiles ten times faster.
static uint32_t* choose_width(const Module* module, uint32_t* end) {
  if (module->has_subgroup_size) return end;
  uint32_t mode[ADDED_WORDS] = {ADDED_WORDS << 16 | OP_EXECUTION_MODE, module->kernel, MODE_VEC_TYPE_HINT, ONE_FLOAT};
  if (module->cooperates) {
    mode[2] = MODE_SUBGROUP_SIZE;
    mode[3] = USUAL_SUB_GROUP_SIZE;
  }
  uint32_t* at = module->start;
  while (opcode(at) != OP_ENTRY_POINT) at += length(at);
  at += length(at);
  memmove(at + ADDED_WORDS, at, (end - at) * sizeof *at);
  memcpy(at, mode, sizeof mode);
  return end + ADDED_WORDS;
}

size_t keep_one_kernel(uint32_t* words, size_t count, const char* name) {
  Module module = {.start = words + HEADER_WORDS, .end = words + count, .bound = words[ID_BOUND]};
  module.functions = calloc(module.bound, sizeof *module.functions);
  module.is_used = calloc(module.bound, sizeof *module.is_used);
  module.is_of_subgroup = calloc(module.bound, sizeof *module.is_of_subgroup);
  index_module(&module, name);
  size_t kept = 0;
  if (module.kernel) {
    use_globals(&module);
    use_function(&module, module.kernel);
    kept = choose_width(&module, drop_the_unused(&module)) - words;
  }
  free(module.functions);
  free(module.is_used);
  free(module.is_of_subgroup);
  return kept;
}
