/* The compiler from BPF to AArch64. arch/bpf/emit/emitter.h says what it must do.
 *
 * It makes one pass, with every BPF register in a fixed machine register, and uses only ARMv8.0
 * instructions. A branch's size is known when it is emitted, so the pass decides every offset, and
 * only the branches' distances are filled in afterwards.
 *
 * To bail is to jump to a stub that hands the instruction to the interpreter. */
#ifndef GRAFT_ARCH_AARCH64_HOST_BPF_COMPILE_H
#define GRAFT_ARCH_AARCH64_HOST_BPF_COMPILE_H

#include "arch/bpf/emit/bounds.h"
#include "arch/bpf/emit/emitter.h"
#include "arch/bpf/emit/steps.h"

/* r0 to r5 are x0 to x5, and r6 to r10 are x19 to x23. trampolines.S knows these too. Compiled code
 * leaves x29 pointing at the frame of graft_vm_enter. */
enum machine_register {
  SCRATCH = 9,
  SECOND_SCRATCH = 10,
  THIRD_SCRATCH = 11,
  FOURTH_SCRATCH = 12,
  CONSTANT_SCRATCH = 15, /* for operands that no instruction can hold */
  BRANCH_SCRATCH = 16,
  FIRST_CALLEE_SAVED = 19,
  RUN = 24,
  ORIGIN = 25,
  COUNTER = 26,
  SAVED_LINK = 27, /* holds x30 during a call of C */
  LINK = 30,
  ZERO = 31,
};

static inline unsigned machine_register(unsigned bpf_register) {
  return bpf_register < 6 ? bpf_register : bpf_register - 6 + FIRST_CALLEE_SAVED;
}

/* The words of bpf_run.emitter. */
enum {
  INTERPRETER_TRAMPOLINE,
  HELPER_TRAMPOLINE,
};

/* Opcodes, with their operands zero. Those that have a 64-bit form take WIDE. */
#define WIDE 0x80000000U
enum {
  A_ADD = 0x0b000000,
  A_SUB = 0x4b000000,
  A_SUBS = 0x6b000000,
  A_AND = 0x0a000000,
  A_ANDS = 0x6a000000,
  A_ORR = 0x2a000000,
  A_EOR = 0x4a000000,
  A_LSL = 0x1ac02000,
  A_LSR = 0x1ac02400,
  A_ASR = 0x1ac02800,
  A_ROR = 0x1ac02c00,
  A_UDIV = 0x1ac00800,
  A_SDIV = 0x1ac00c00,
  A_MUL = 0x1b007c00,
  A_MSUB = 0x1b008000,
  A_B = 0x14000000,
  A_B_COND = 0x54000000,
};

enum condition {
  IF_EQ,
  IF_NE,
  IF_HS,
  IF_LO,
  IF_MI,
  IF_HI = 8,
  IF_LS,
  IF_GE,
  IF_LT,
  IF_GT,
  IF_LE,
  ALWAYS,
};

enum transfer {
  STORE,
  LOAD,
  LOAD_SIGNED,
};

/* A branch whose distance is not known yet. */
struct fixup {
  uint32_t word;
  uint32_t target; /* an instruction; or, for a bail, a stub's number */
  bool is_bail;
};

struct compiler {
  const struct bpf_program *program;
  struct arena *arena;
  const struct bpf_function *function;
  VECTOR(uint32_t) words; /* with room for one instruction's, as the next two have */
  VECTOR(struct fixup) fixups;
  VECTOR(uint32_t) stubs; /* the instruction that each hands over */
  bool is_large;          /* a conditional branch may not reach, so each goes round a plain one */
  uint32_t pc;
  int32_t debt; /* of the step counter, before the instruction at `pc` */
  struct bounds bounds;
};

/* ---- encode.c ---- */

static inline void emit(struct compiler *compiler, uint32_t word) {
  compiler->words.items[compiler->words.count++] = word;
}

static inline void emit_registers(struct compiler *compiler, uint32_t opcode, unsigned to,
                                  unsigned first, unsigned second) {
  emit(compiler, opcode | second << 16 | first << 5 | to);
}

static inline void emit_move(struct compiler *compiler, uint32_t width, unsigned to,
                             unsigned from) {
  emit_registers(compiler, width | A_ORR, to, ZERO, from);
}

void emit_constant(struct compiler *compiler, unsigned to, uint64_t value);

/* `opcode` is one of those with three registers, and `value` takes the place of the last. */
void emit_with_constant(struct compiler *compiler, uint32_t opcode, unsigned to, unsigned first,
                        int64_t value);

/* `size` is 1, 2, 4 or 8 bytes. */
void emit_transfer(struct compiler *compiler, enum transfer transfer, unsigned size, unsigned value,
                   unsigned base, int32_t offset);

#define LOAD_FROM_RUN(compiler, to, field)                                                         \
  emit_transfer(compiler, LOAD, 8, to, RUN, offsetof(struct bpf_run, field))

void emit_jump(struct compiler *compiler, enum condition condition, uint32_t target);
void emit_call(struct compiler *compiler, uint32_t target);

/* Leaves this instruction to the interpreter if the flags say so. Nothing of the instruction may
 * have been done yet, a correction of the step counter included. */
void bail_if(struct compiler *compiler, enum condition condition);

/* ---- The step counter. Without a budget these emit nothing. Neither changes x9 to x12. ---- */

/* Corrects the counter so that the debt will be `debt` once `steps` more instructions have run. */
void set_debt(struct compiler *compiler, int32_t steps, int32_t debt);

/* Bails unless the budget has steps_needed left. */
void check_steps(struct compiler *compiler);

/* ---- Instructions: each compiles the one at compiler->pc ---- */

/* Of arithmetic or a jump. The 64-bit classes are the odd ones. */
static inline uint32_t width_of(const struct instruction *in) {
  return in->opcode & 1 ? WIDE : 0;
}

/* to = dst `opcode` the instruction's second operand, which is a register or its immediate. */
void emit_with_operand(struct compiler *compiler, uint32_t opcode, unsigned to,
                       const struct instruction *in);

void compile_arithmetic(struct compiler *compiler, const struct instruction *in);
void compile_access(struct compiler *compiler, const struct instruction *in);
void compile_control(struct compiler *compiler, const struct instruction *in);

#endif
