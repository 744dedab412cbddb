/* The compiler's pass, and the emitter's table. */
#include "arch/aarch64/host/bpf/compile.h"

#include "base/error.h"

enum {
  WORD_BYTES = 4,
  MOST_WORDS = 80, /* for one instruction; callx under a step budget takes the most */
  MOST_FIXUPS = 8,
  STUB_WORDS = 3,
  CONDITIONAL_REACH = 1 << 20,
  BRANCH_REACH = 1 << 27,
};

/* Returns how many places the instruction took. */
static uint32_t compile_instruction(struct compiler *compiler, const struct instruction *in) {
  if (in->opcode == OP_LDDW) {
    emit_constant(compiler, machine_register(in->dst), wide_immediate(in));
    return 2;
  }
  if (class_of(in) == CLASS_LD) /* a classic packet load, or the zero after a function */
    bail_if(compiler, ALWAYS);
  else if (is_jump_class(in))
    compile_control(compiler, in);
  else if (class_of(in) == CLASS_ALU32 || class_of(in) == CLASS_ALU64)
    compile_arithmetic(compiler, in);
  else
    compile_access(compiler, in);
  return 1;
}

static bool make_room(struct compiler *compiler) {
  return VECTOR_RESERVE(compiler->arena, &compiler->words, MOST_WORDS) &&
         VECTOR_RESERVE(compiler->arena, &compiler->fixups, MOST_FIXUPS) &&
         VECTOR_RESERVE(compiler->arena, &compiler->stubs, 1);
}

static bool compile_function(struct compiler *compiler, const struct bpf_function *function) {
  const struct bpf_program *program = compiler->program;
  const uint8_t *marks = program->marks;
  compiler->function = function;
  /* Unless another function follows at once, so does an instruction that traps. */
  uint32_t end = function->end + !(marks[function->end] & MARK_FUNCTION);
  for (uint32_t pc = function->start; pc < end;) {
    if (!make_room(compiler))
      return false;
    compiler->pc = pc;
    if (program->debts)
      set_debt(compiler, 0, program->debts[pc]);
    if (marks[pc] & MARK_LEADER) {
      program->native_offsets[pc] = compiler->words.count * WORD_BYTES;
      bounds_enter_block(&compiler->bounds, pc);
    }
    if (marks[pc] & MARK_STEP_CHECK)
      check_steps(compiler);
    for (uint32_t next = pc + compile_instruction(compiler, &program->code[pc]); pc < next; pc++)
      compiler->debt += !(marks[pc] & MARK_INSIDE);
  }
  return true;
}

static size_t size_of(const struct compiler *compiler) {
  return ((size_t)compiler->words.count + (size_t)compiler->stubs.count * STUB_WORDS) * WORD_BYTES;
}

static bool compile_program(struct compiler *compiler) {
  const struct bpf_program *program = compiler->program;
  compiler->words.count = compiler->fixups.count = compiler->stubs.count = 0;
  compiler->debt = 0;
  bounds_init(&compiler->bounds, program);
  if (!make_room(compiler))
    return false;
  /* The stubs jump here. That also keeps every leader's offset above zero. */
  LOAD_FROM_RUN(compiler, BRANCH_SCRATCH, emitter[INTERPRETER_TRAMPOLINE]);
  emit(compiler, 0xd61f0000 | BRANCH_SCRATCH << 5); /* br */
  for (uint32_t i = 0; i < program->function_count; i++)
    if (!compile_function(compiler, &program->functions[i]))
      return false;
  return true;
}

static bool translate(const struct bpf_program *program, struct arena *scratch,
                      struct bpf_translation *translation) {
  struct compiler *compiler = arena_alloc(scratch, sizeof *compiler);
  if (!compiler)
    return false;
  *compiler = (struct compiler){.program = program, .arena = scratch};
  if (!compile_program(compiler))
    return false;
  compiler->is_large = size_of(compiler) >= CONDITIONAL_REACH;
  if (compiler->is_large && !compile_program(compiler))
    return false;
  if (size_of(compiler) >= BRANCH_REACH) {
    error_set(scratch->error, GRAFT_ERROR_UNSUPPORTED,
              "the program's machine code would pass graft's limit of 128 MiB");
    return error_hint(scratch->error, "interpret it, with GRAFT_BPF_INTERPRET");
  }
  *translation = (struct bpf_translation){size_of(compiler), 4 * WORD_BYTES, compiler};
  return true;
}

static uint32_t aim(uint32_t branch, uint32_t from, uint32_t to) {
  bool is_conditional = (branch & 0xff000000) == A_B_COND;
  return branch | (is_conditional ? ((to - from) & 0x7ffff) << 5 : (to - from) & 0x3ffffff);
}

static void write_code(const struct bpf_program *program, const struct bpf_translation *translation,
                       uint64_t address, uint8_t *memory) {
  (void)address;
  const struct compiler *compiler = translation->state;
  uint32_t first_stub = compiler->words.count;
  memcpy(memory, compiler->words.items, (size_t)first_stub * WORD_BYTES);
  VECTOR_FOR_EACH (fixup, &compiler->fixups) {
    uint32_t to = fixup->is_bail ? first_stub + fixup->target * STUB_WORDS
                                 : program->native_offsets[fixup->target] / WORD_BYTES;
    store32(memory + (size_t)fixup->word * WORD_BYTES,
            aim(compiler->words.items[fixup->word], fixup->word, to));
  }
  for (uint32_t i = 0; i < compiler->stubs.count; i++) {
    uint32_t pc = compiler->stubs.items[i], at = first_stub + i * STUB_WORDS;
    uint32_t stub[STUB_WORDS] = {
        0x52800000 | (pc & 0xffff) << 5 | SCRATCH, /* movz w9, #low */
        0x72a00000 | (pc >> 16) << 5 | SCRATCH,    /* movk w9, #high, lsl #16 */
        aim(A_B, at + 2, 0),
    };
    memcpy(memory + (size_t)at * WORD_BYTES, stub, sizeof stub);
  }
}

#define KNOWN_OFFSET(field, offset)                                                                \
  _Static_assert(offsetof(struct bpf_run, field) == (offset), "trampolines.S knows this offset")
KNOWN_OFFSET(origin, 16);
KNOWN_OFFSET(steps_left, 24);
KNOWN_OFFSET(interpret, 112);
KNOWN_OFFSET(call_helper, 120);
KNOWN_OFFSET(registers, 128);
KNOWN_OFFSET(pc, 216);

uint64_t graft_vm_enter(struct bpf_run *run, uint64_t code, const uint64_t arguments[5],
                        uint64_t frame);
void graft_vm_interpreter_trampoline(void);
void graft_vm_helper_trampoline(void);

static void prepare(struct bpf_run *run) {
  run->emitter[INTERPRETER_TRAMPOLINE] = (uintptr_t)graft_vm_interpreter_trampoline;
  run->emitter[HELPER_TRAMPOLINE] = (uintptr_t)graft_vm_helper_trampoline;
}

const struct bpf_emitter aarch64_bpf_emitter = {
    .translate = translate,
    .write = write_code,
    .prepare = prepare,
    .enter = graft_vm_enter,
};
