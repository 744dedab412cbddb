/* Counting how often each instruction runs, and giving each the line of its object's records. */
#include "backend/bpf/observe.h"
#include "base/options.h"

#include <stdlib.h>

enum {
  COLUMN_BITS = 10
};

struct counter {
  _Atomic uint64_t count, taken;
  const char *file; /* set only where a line record starts, until the lines are spread */
  uint32_t line;
};

struct coverage {
  struct counter *counters; /* by instruction */
  VECTOR(uint32_t) instructions;
};

/* Where an object has an instruction. */
static int compare_origin(const graft_bpf_program *function, const struct source *source,
                          const char *section, uint32_t instruction) {
  if (function->source != source)
    return function->source < source ? -1 : 1;
  int order = strcmp(function->section, section);
  return order ? order
               : (function->input_start > instruction) - (function->input_start < instruction);
}

static int compare_functions(const void *left, const void *right) {
  const graft_bpf_program *a = left, *b = right;
  return compare_origin(a, b->source, b->section, b->input_start);
}

/* `functions` are sorted by compare_functions. The record may be of one that was left out. */
static void place_record(struct vm *vm, const graft_bpf_program *functions, uint32_t count,
                         const struct source *source, const char *section,
                         const uint32_t record[4]) {
  uint32_t instruction = record[0] / INSTRUCTION_BYTES;
  const graft_bpf_program *found = functions;
  for (; count > 1; count -= count / 2)
    if (compare_origin(&found[count / 2], source, section, instruction) <= 0)
      found += count / 2;
  uint64_t pc = (uint64_t)found->code.start + instruction - found->input_start;
  if (found->source != source || strcmp(found->section, section) != 0 ||
      !function_holds(&found->code, pc))
    return;
  vm->coverage->counters[pc].file = btf_string(&source->btf, record[1]);
  vm->coverage->counters[pc].line = record[3] >> COLUMN_BITS;
}

static bool place_records(struct vm *vm, struct arena *scratch) {
  VECTOR(graft_bpf_program) sorted = {0};
  VECTOR_FOR_EACH (function, &vm->functions)
    if (function->code.start < function->code.end && !VECTOR_PUSH(scratch, &sorted, *function))
      return false;
  if (!sorted.count)
    return true;
  qsort(sorted.items, sorted.count, sizeof *sorted.items, compare_functions);
  for (const struct source *source = vm->sources; source < vm->sources + vm->source_count;
       source++) {
    struct btf_ext_reader reader;
    btf_ext_start(&reader, source->ext, BTF_EXT_LINES);
    for (uint32_t record[4]; btf_ext_next(&reader, record);)
      place_record(vm, sorted.items, sorted.count, source,
                   btf_string(&source->btf, reader.section_name), record);
  }
  return true;
}

/* A record holds up to the next one, or the end of its function. */
static bool list_instructions(struct vm *vm) {
  struct coverage *coverage = vm->coverage;
  const struct counter *record = NULL;
  for (uint32_t pc = 0; pc < vm->count; pc++) {
    struct counter *counter = &coverage->counters[pc];
    if (counter->file || (vm->marks[pc] & MARK_FUNCTION))
      record = counter;
    if (!record || (vm->marks[pc] & MARK_INSIDE))
      continue;
    counter->file = record->file;
    counter->line = record->line;
    if (!VECTOR_PUSH(&vm->arena, &coverage->instructions, pc))
      return false;
  }
  return true;
}

bool coverage_init(struct vm *vm, struct arena *scratch) {
  vm->coverage = arena_array(&vm->arena, 1, sizeof *vm->coverage, 0);
  if (!vm->coverage)
    return false;
  vm->coverage->counters = arena_array(&vm->arena, vm->count + 1, sizeof(struct counter), 0);
  return vm->coverage->counters && place_records(vm, scratch) && list_instructions(vm);
}

void coverage_note_instruction(const graft_bpf_call *run) {
  atomic_fetch_add_explicit(&run->vm->coverage->counters[run->state.pc].count, 1,
                            memory_order_relaxed);
}

void coverage_note_jump(const graft_bpf_call *run) {
  atomic_fetch_add_explicit(&run->vm->coverage->counters[run->state.pc].taken, 1,
                            memory_order_relaxed);
}

bool graft_bpf_get_coverage(const graft_module *module, size_t index,
                            graft_bpf_coverage *coverage) {
  const struct vm *vm = vm_of(module);
  if (!vm || !vm->coverage || index >= vm->coverage->instructions.count)
    return false;
  uint32_t pc = vm->coverage->instructions.items[index];
  const struct counter *counter = &vm->coverage->counters[pc];
  const struct instruction *in = &vm->code[pc];
  const graft_bpf_program *function = vm_function_at(vm, pc);
  bool is_branch = is_relative(in) && in->opcode != OP_CALL && operation_of(in) != JUMP_ALWAYS;
  graft_bpf_coverage ours = {
      .function = function,
      .instruction = function->input_start + (pc - function->code.start),
      .file = counter->line ? counter->file : NULL,
      .line = counter->line,
      .count = counter->count,
      .is_branch = is_branch,
      .taken = is_branch ? counter->taken : 0,
  };
  options_write(coverage, &ours, sizeof ours);
  return true;
}
