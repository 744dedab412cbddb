/* The compiler's pass, and its contact with the rest of the machine. */
#include "arch/x86_64/host/bpf/compile.h"

#include "backend/bpf/helpers.h"

enum {
  MAX_INSTRUCTION_BYTES = 160, /* in the draft, for one step of the pass, with slack */
  MAX_INSTRUCTION_JOINTS = 8,
  USUAL_INSTRUCTION_BYTES = 8,
  BATCH = 64,
};

uint32_t steps_to_leader(const struct vm *vm, uint32_t pc) {
  uint32_t steps = 1;
  while (pc < vm->count && !(vm->marks[++pc] & MARK_LEADER))
    steps += !(vm->marks[pc] & MARK_INSIDE);
  return steps;
}

__attribute__((noinline)) static void charge_steps(struct compiler *compiler) {
  uint32_t steps = steps_to_leader(compiler->vm, compiler->pc);
  compiler->at = x86_arithmetic_memory(compiler->at, DO_SUB, RUN_FIELD(steps_left), steps);
  bail_if(compiler, IF_BELOW, compiler->at);
}

static void start_leader(struct compiler *compiler, size_t pc, unsigned marks) {
  uint32_t offset = compiler->at - compiler->start;
  struct joint *joint = compiler->next_joint++;
  joint->draft_offset = offset;
  joint->target = pc;
  joint->kind = JOINT_LEADER;
  if (UNLIKELY(marks & (MARK_LOOP | MARK_FUNCTION))) {
    joint->kind = JOINT_ALIGNED_LEADER;
    compiler->added += LOOP_ALIGNMENT - 1;
  }
  compiler->native_offsets[pc] = offset + compiler->added;
  memset(compiler->rights, NO_WINDOW, FRAME_POINTER);
  if (UNLIKELY(compiler->counts_steps))
    charge_steps(compiler);
}

/* For the next BATCH instructions. */
static bool make_room(struct compiler *compiler) {
  struct draft *draft = compiler->draft;
  draft->bytes.count = compiler->at - draft->bytes.items;
  draft->joints.count = compiler->next_joint - draft->joints.items;
  if (!VECTOR_RESERVE(compiler->arena, &draft->bytes, (size_t)BATCH * MAX_INSTRUCTION_BYTES) ||
      !VECTOR_RESERVE(compiler->arena, &draft->joints, (size_t)BATCH * MAX_INSTRUCTION_JOINTS))
    return false;
  compiler->start = draft->bytes.items;
  compiler->at = draft->bytes.items + draft->bytes.count;
  compiler->next_joint = draft->joints.items + draft->joints.count;
  return true;
}

static bool compile_function(struct compiler *compiler, const graft_bpf_program *function) {
  const struct instruction *code = compiler->code;
  const uint8_t *marks = compiler->marks;
  compiler->function = function;
  /* Unless another function follows at once, so does an instruction that traps. */
  size_t pc = function->start, end = function->end + !(marks[function->end] & MARK_FUNCTION);
  while (pc < end) {
    if (!make_room(compiler))
      return false;
    for (size_t batch_end = min_u64(end, pc + BATCH); pc < batch_end;) {
      compiler->pc = pc;
      if (marks[pc] & MARK_LEADER)
        start_leader(compiler, pc, marks[pc]);
      pc += instruction_compilers[code[pc].opcode](compiler, &code[pc]);
    }
  }
  return true;
}

bool vm_compile(struct vm *vm, struct arena *scratch, struct draft *draft) {
  *draft = (struct draft){0};
  draft->tables = arena_array(scratch, vm->address_tables.count, sizeof *draft->tables, 0);
  vm->native_offsets = arena_array(&vm->arena, vm->count + 1, sizeof(uint32_t), 0);
  if (!draft->tables || !vm->native_offsets ||
      !VECTOR_RESERVE(scratch, &draft->bytes,
                      (size_t)vm->count * USUAL_INSTRUCTION_BYTES +
                          (size_t)BATCH * MAX_INSTRUCTION_BYTES) ||
      !VECTOR_RESERVE(scratch, &draft->joints, vm->count / 2 + BATCH * MAX_INSTRUCTION_JOINTS))
    return false;

  struct compiler compiler = {.vm = vm,
                              .arena = scratch,
                              .draft = draft,
                              .code = vm->code,
                              .marks = vm->marks,
                              .native_offsets = vm->native_offsets,
                              .counts_steps = vm->options.max_steps,
                              .rights[FRAME_POINTER] = WRITABLE,
                              .at = draft->bytes.items,
                              .next_joint = draft->joints.items,
                              .added = FIRST_OFFSET};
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
  *size = vm->native_offsets[function->end] - vm->native_offsets[function->start];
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
