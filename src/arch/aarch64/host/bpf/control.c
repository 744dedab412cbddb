/* Jumps and calls. A local call is a native one, so return addresses stay on the host's stack. */
#include "arch/aarch64/host/bpf/compile.h"

#define BR 0xd61f0000U
#define BLR 0xd63f0000U
#define RET 0xd65f03c0U

void set_debt(struct compiler *compiler, int32_t steps, int32_t debt) {
  int32_t charge = compiler->debt + steps - debt;
  if (!compiler->program->debts || charge == 0)
    return;
  emit_with_constant(compiler, WIDE | A_ADD, COUNTER, COUNTER, -charge);
  compiler->debt -= charge;
}

void check_steps(struct compiler *compiler) {
  const struct bpf_program *program = compiler->program;
  if (!program->debts)
    return;
  emit_with_constant(compiler, WIDE | A_SUBS, ZERO, COUNTER,
                     compiler->debt + steps_needed(&program->code[compiler->pc]));
  bail_if(compiler, IF_LT);
}

static void prepare_jump(struct compiler *compiler, uint32_t target) {
  if (compiler->program->debts)
    set_debt(compiler, 1, compiler->program->debts[target]);
}

static void compile_jump(struct compiler *compiler, const struct instruction *in) {
  static const uint8_t conditions[16] = {
      [JUMP_ALWAYS >> 4] = ALWAYS, [JUMP_EQ >> 4] = IF_EQ,  [JUMP_NE >> 4] = IF_NE,
      [JUMP_GT >> 4] = IF_HI,      [JUMP_GE >> 4] = IF_HS,  [JUMP_LT >> 4] = IF_LO,
      [JUMP_LE >> 4] = IF_LS,      [JUMP_SGT >> 4] = IF_GT, [JUMP_SGE >> 4] = IF_GE,
      [JUMP_SLT >> 4] = IF_LT,     [JUMP_SLE >> 4] = IF_LE, [JUMP_SET >> 4] = IF_NE,
      [JUMP_MAY >> 4] = IF_MI,
  };
  uint32_t target = compiler->pc + distance_of(in);
  prepare_jump(compiler, target);
  if (in->opcode == OP_MAY_GOTO) {
    LOAD_FROM_RUN(compiler, SCRATCH, may_gotos_left);
    emit_with_constant(compiler, WIDE | A_SUBS, SCRATCH, SCRATCH, 1);
    emit_transfer(compiler, STORE, 8, SCRATCH, RUN, offsetof(struct bpf_run, may_gotos_left));
  } else if (operation_of(in) != JUMP_ALWAYS) {
    emit_with_operand(compiler, operation_of(in) == JUMP_SET ? A_ANDS : A_SUBS, ZERO, in);
  }
  emit_jump(compiler, conditions[in->opcode >> 4], target);
}

/* ---- Targets that are known only at run time ---- */

static void bail_unless_below(struct compiler *compiler, unsigned reg, uint32_t limit) {
  emit_with_constant(compiler, WIDE | A_SUBS, ZERO, reg, limit);
  bail_if(compiler, IF_HS);
}

/* Sets x9 to the number of instructions from `first` to the address in `reg`, as pc_at does. */
static void emit_instruction_number(struct compiler *compiler, unsigned reg, uint32_t first) {
  emit_with_constant(compiler, WIDE | A_SUB, SCRATCH, reg, (int64_t)code_address(first));
  emit_with_constant(compiler, WIDE | A_ROR, SCRATCH, SCRATCH, 3);
}

/* to = base + 4 * index */
static void emit_word_address(struct compiler *compiler, unsigned to, unsigned base,
                              unsigned index) {
  emit_registers(compiler, WIDE | A_ADD | 2 << 10, to, base, index);
}

/* For the instruction that is x9 after `first`, sets x10 to its native offset. x9 then points at
 * where that is stored, less 4 * first. */
static void load_native_offset(struct compiler *compiler, uint32_t first) {
  LOAD_FROM_RUN(compiler, SECOND_SCRATCH, native_offsets);
  emit_word_address(compiler, SCRATCH, SECOND_SCRATCH, SCRATCH);
  emit_transfer(compiler, LOAD, 4, SECOND_SCRATCH, SCRATCH, (int32_t)first * 4);
}

/* Jumps to, or calls, the code at the native offset in x10. */
static void emit_indirect(struct compiler *compiler, uint32_t opcode) {
  LOAD_FROM_RUN(compiler, BRANCH_SCRATCH, native);
  emit_registers(compiler, WIDE | A_ADD, BRANCH_SCRATCH, BRANCH_SCRATCH, SECOND_SCRATCH);
  emit(compiler, opcode | BRANCH_SCRATCH << 5);
}

static void compile_gotox(struct compiler *compiler, const struct instruction *in) {
  const struct bpf_program *program = compiler->program;
  uint32_t first = compiler->function->start;
  unsigned reg = machine_register(in->dst);
  check_steps(compiler);
  if (program->marks[compiler->pc] & MARK_INDEXED) {
    struct jump_table table = program->index_tables[in->imm];
    bail_unless_below(compiler, reg, table.count);
    emit_word_address(compiler, SCRATCH, ORIGIN, reg);
    emit_with_constant(compiler, WIDE | A_ADD, SCRATCH, SCRATCH, table.address);
    emit_transfer(compiler, LOAD_SIGNED, 4, SCRATCH, SCRATCH, 0);
    emit_with_constant(compiler, WIDE | A_ADD, SCRATCH, SCRATCH, compiler->pc + 1 - first);
  } else {
    emit_instruction_number(compiler, reg, first);
  }
  bail_unless_below(compiler, SCRATCH, compiler->function->end - first);
  load_native_offset(compiler, first);
  emit_with_constant(compiler, A_SUBS, ZERO, SECOND_SCRATCH, 0);
  bail_if(compiler, IF_EQ);
  if (program->debts) {
    /* The target can be any leader, so its debt is read at run time. */
    emit_transfer(compiler, LOAD_SIGNED, 4, THIRD_SCRATCH, SCRATCH,
                  (int32_t)(first + program->count + 1) * 4);
    emit_registers(compiler, WIDE | A_ADD, COUNTER, COUNTER, THIRD_SCRATCH);
    set_debt(compiler, 1, 0);
  }
  emit_indirect(compiler, BR);
}

/* ---- Calls ---- */

static void enter_frame(struct compiler *compiler) {
  unsigned frame = machine_register(FRAME_POINTER);
  LOAD_FROM_RUN(compiler, THIRD_SCRATCH, lowest_frame);
  emit_registers(compiler, WIDE | A_SUBS, ZERO, frame, THIRD_SCRATCH);
  bail_if(compiler, IF_EQ);
  emit(compiler, 0xa9bd53f3); /* stp x19, x20, [sp, #-48]! */
  emit(compiler, 0xa9015bf5); /* stp x21, x22, [sp, #16] */
  emit(compiler, 0xa9027bf7); /* stp x23, x30, [sp, #32] */
  emit_with_constant(compiler, WIDE | A_SUB, frame, frame, compiler->program->frame_bytes);
}

static void leave_frame(struct compiler *compiler) {
  emit(compiler, 0xa9427bf7); /* ldp x23, x30, [sp, #32] */
  emit(compiler, 0xa9415bf5); /* ldp x21, x22, [sp, #16] */
  emit(compiler, 0xa8c353f3); /* ldp x19, x20, [sp], #48 */
  for (unsigned reg = 1; reg <= 5; reg++)
    emit_constant(compiler, machine_register(reg), 0);
  /* The callee's exit has left no debt, but the pass is about to charge for the call. */
  compiler->debt = -1;
}

static void compile_call(struct compiler *compiler, const struct instruction *in) {
  if (in->src == CALL_LOCAL) {
    uint32_t target = compiler->pc + distance_of(in);
    enter_frame(compiler);
    prepare_jump(compiler, target);
    emit_call(compiler, target);
    leave_frame(compiler);
  } else if (in->offset == HELPER_JUMPS) {
    bail_if(compiler, ALWAYS);
  } else {
    set_debt(compiler, 1, 0);
    emit_constant(compiler, SCRATCH, compiler->pc);
    LOAD_FROM_RUN(compiler, BRANCH_SCRATCH, emitter[HELPER_TRAMPOLINE]);
    emit_move(compiler, WIDE, SAVED_LINK, LINK);
    emit(compiler, BLR | BRANCH_SCRATCH << 5);
    emit_move(compiler, WIDE, LINK, SAVED_LINK);
  }
}

/* Helpers are left to the interpreter. */
static void compile_callx(struct compiler *compiler, const struct instruction *in) {
  emit_instruction_number(compiler, machine_register(in->dst), 0);
  bail_unless_below(compiler, SCRATCH, compiler->program->count);
  LOAD_FROM_RUN(compiler, SECOND_SCRATCH, marks);
  emit_registers(compiler, WIDE | A_ADD, SECOND_SCRATCH, SECOND_SCRATCH, SCRATCH);
  emit_transfer(compiler, LOAD, 1, SECOND_SCRATCH, SECOND_SCRATCH, 0);
  emit_with_constant(compiler, A_ANDS, ZERO, SECOND_SCRATCH, MARK_FUNCTION);
  bail_if(compiler, IF_EQ);
  load_native_offset(compiler, 0);
  enter_frame(compiler);
  set_debt(compiler, 1, 0);
  emit_indirect(compiler, BLR);
  leave_frame(compiler);
}

void compile_control(struct compiler *compiler, const struct instruction *in) {
  switch (in->opcode) {
  case OP_GOTOX:
    compile_gotox(compiler, in);
    break;
  case OP_CALL:
    compile_call(compiler, in);
    break;
  case OP_CALLX:
    compile_callx(compiler, in);
    break;
  case OP_EXIT:
    set_debt(compiler, 1, 0);
    emit(compiler, RET);
    break;
  default:
    compile_jump(compiler, in);
  }
}
