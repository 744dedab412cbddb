/* The compiler's pass, and its contact with the rest of the machine. */
#include "vm/compile.h"

#include "vm/helpers.h"

enum {
  MAX_INSTRUCTION_BYTES = 160, /* in the draft, for one step of the pass, with slack */
  MAX_INSTRUCTION_JOINTS = 8,
  USUAL_INSTRUCTION_BYTES = 8,
};

uint32_t steps_to_leader(const struct vm *vm, uint32_t pc) {
  uint32_t steps = 1;
  while (pc < vm->count && !(vm->marks[++pc] & MARK_LEADER))
    steps += !(vm->marks[pc] & MARK_INSIDE);
  return steps;
}

static void start_leader(struct compiler *compiler) {
  add_joint(compiler, JOINT_LEADER, ALWAYS, compiler->pc, compiler->at);
  compiler->readable = compiler->writable = 1 << FRAME_POINTER;
  if (compiler->vm->options.max_steps) {
    uint32_t steps = steps_to_leader(compiler->vm, compiler->pc);
    compiler->at = x86_arithmetic_memory(compiler->at, DO_SUB, RUN_FIELD(steps_left), steps);
    bail_if(compiler, IF_BELOW, compiler->at);
  }
}

static inline bool make_room(struct compiler *compiler) {
  struct draft *draft = compiler->draft;
  draft->bytes.count = compiler->at - draft->bytes.items;
  if (!VECTOR_RESERVE(compiler->arena, &draft->bytes, MAX_INSTRUCTION_BYTES) ||
      !VECTOR_RESERVE(compiler->arena, &draft->joints, MAX_INSTRUCTION_JOINTS))
    return false;
  compiler->at = draft->bytes.items + draft->bytes.count;
  return true;
}

static uint32_t compile_instruction(struct compiler *compiler, struct instruction in) {
  switch (class_of(in)) {
  case CLASS_ALU32:
  case CLASS_ALU64:
    return compile_alu(compiler, in);
  case CLASS_JMP:
  case CLASS_JMP32:
    return compile_control(compiler, in);
  case CLASS_LD:
    if (in.opcode == OP_LDDW)
      return compile_lddw(compiler, in);
    bail_if(compiler, ALWAYS, compiler->at);
    return 1;
  default:
    compile_access(compiler, in);
    return 1;
  }
}

static bool compile_function(struct compiler *compiler, const graft_bpf_program *function) {
  const struct vm *vm = compiler->vm;
  compiler->function = function;
  /* Unless another function follows at once, so does an instruction that traps. */
  uint32_t end = function->end + !(vm->marks[function->end] & MARK_FUNCTION);
  for (compiler->pc = function->start; compiler->pc < end;) {
    if (!make_room(compiler))
      return false;
    if (vm->marks[compiler->pc] & MARK_LEADER)
      start_leader(compiler);
    compiler->pc += compile_instruction(compiler, vm->code[compiler->pc]);
  }
  return true;
}

bool vm_compile(struct vm *vm, struct arena *scratch, struct draft *draft) {
  *draft = (struct draft){0};
  draft->tables = arena_array(scratch, vm->address_tables.count, sizeof *draft->tables, 0);
  vm->native_offsets = arena_array(&vm->arena, vm->count + 1, sizeof(uint32_t), 0);
  if (!draft->tables || !vm->native_offsets ||
      !VECTOR_RESERVE(scratch, &draft->bytes, (size_t)(vm->count + 1) * USUAL_INSTRUCTION_BYTES) ||
      !VECTOR_RESERVE(scratch, &draft->joints, vm->count / 2 + 1))
    return false;

  struct compiler compiler = {.vm = vm, .arena = scratch, .draft = draft, .at = draft->bytes.items};
  compiler.windows[FRAME_POINTER] = (struct window){-(int32_t)vm->frame_bytes, 0};
  VECTOR_FOR_EACH (function, &vm->functions)
    if (function->start < function->end && !compile_function(&compiler, function))
      return false;
  if (!make_room(&compiler))
    return false;
  memset(compiler.at, 0, DRAFT_SLACK);
  draft_lay_out(draft, vm);
  return true;
}

uint64_t vm_native_range(const graft_bpf_program *function, uint64_t *size) {
  const struct vm *vm = function->vm;
  /* A leader follows every function, if only one that traps. */
  uint32_t end = vm_function_at(vm, function->start)->end;
  *size = vm->native_offsets[end] - vm->native_offsets[function->start];
  return vm->native + vm->native_offsets[function->start];
}

/* ---- For gates.S ---- */

_Static_assert(offsetof(graft_bpf_call, origin) == 16, "gates.S knows this offset");
_Static_assert(offsetof(graft_bpf_call, host_stack) == 88, "gates.S knows this offset");
_Static_assert(offsetof(graft_bpf_call, registers) == 96, "gates.S knows this offset");
_Static_assert(offsetof(graft_bpf_call, pc) == 184, "gates.S knows this offset");

void graft_vm_enter(graft_bpf_call *run, uint64_t code);
void graft_vm_interpreter_gate(void);
void graft_vm_helper_gate(void);

/* Returns the code to go on with, or zero if the run is over. */
uint64_t graft_vm_take_over(graft_bpf_call *run);
uint64_t graft_vm_take_over(graft_bpf_call *run) {
  const struct vm *vm = run->vm;
  if (vm->options.max_steps)
    run->steps_left += steps_to_leader(vm, run->pc);
  return vm_interpret_to_leader(run) ? vm->native + vm->native_offsets[run->pc] : 0;
}

bool graft_vm_call_helper(graft_bpf_call *run);
bool graft_vm_call_helper(graft_bpf_call *run) {
  return run_call_helper(run, &run->vm->helpers.items[run->vm->code[run->pc].imm]);
}

void vm_run_compiled(graft_bpf_call *run) {
  const struct vm *vm = run->vm;
  run->origin = (uintptr_t)vm->space.memory - MEMORY_BASE;
  run->native = vm->native;
  run->native_offsets = vm->native_offsets;
  run->marks = vm->marks;
  run->interpreter_gate = graft_vm_interpreter_gate;
  run->helper_gate = graft_vm_helper_gate;
  graft_vm_enter(run, vm->native + vm->native_offsets[run->pc]);
}
