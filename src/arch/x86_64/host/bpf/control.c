/* Jumps and calls. A local call is a native one, so return addresses stay on the host's stack. */
#include "arch/x86_64/host/bpf/compile.h"

#include "arch/bpf/emit/lookup.h"

static const uint8_t conditions[16] = {
    [JUMP_EQ >> 4] = IF_EQUAL,      [JUMP_NE >> 4] = IF_NOT_EQUAL,
    [JUMP_GT >> 4] = IF_ABOVE,      [JUMP_GE >> 4] = IF_ABOVE_EQUAL,
    [JUMP_LT >> 4] = IF_BELOW,      [JUMP_LE >> 4] = IF_BELOW_EQUAL,
    [JUMP_SGT >> 4] = IF_GREATER,   [JUMP_SGE >> 4] = IF_GREATER_EQUAL,
    [JUMP_SLT >> 4] = IF_LESS,      [JUMP_SLE >> 4] = IF_LESS_EQUAL,
    [JUMP_SET >> 4] = IF_NOT_EQUAL,
};

__attribute__((always_inline)) static inline uint8_t *
emit_comparison(uint8_t *at, const struct instruction *in) {
  if (in->opcode & SOURCE_REGISTER)
    return emit_with_register(at, in);
  if (operation_of(in) == JUMP_SET)
    return x86_immediate(emit_encoding(at, constant_encoding(in)), in->imm, 4);
  if (in->imm)
    return emit_with_constant(at, in);
  return emit_encoding(at, ENCODING(width_of(in) | X_TEST, 0) | pair_encoding(in->dst, in->dst));
}

static uint8_t *emit_conditional_move(uint8_t *at, enum x86_condition condition,
                                      const struct instruction *move) {
  unsigned from = RAX;
  if (!(move->opcode & SOURCE_REGISTER))
    at = x86_constant(at, RAX, width_of(move) ? (uint64_t)move->imm : (uint32_t)move->imm);
  else if (!width_of(move))
    at = x86_move(at, 0, RAX, machine_register(move->src));
  else
    from = machine_register(move->src);
  return x86_registers(at, WIDE | X_CMOV | condition << 8, machine_register(move->dst), from);
}

__attribute__((noinline)) static void branch_to(struct compiler *compiler,
                                                const struct instruction *in,
                                                enum x86_condition condition, int32_t steps,
                                                uint32_t target) {
  prepare_jump(compiler, steps, target);
  const uint8_t *compare = compiler->at;
  compiler->at = emit_comparison(compiler->at, in);
  add_fixup(compiler, FIXUP_JUMP, condition, target, compare);
}

__attribute__((cold)) static void branch_far(struct compiler *compiler,
                                             const struct instruction *in,
                                             enum x86_condition condition, uint32_t target) {
  int32_t charge = compiler->debt + 1 - compiler->debts[target];
  compiler->debt -= charge; /* so that nothing is corrected in line */
  branch_to(compiler, in, condition, 1, target);
  compiler->debt += charge;
  if (charge) {
    compiler->next_fixup[-1].kind = FIXUP_CHARGE;
    compiler->next_fixup[-1].charge = charge;
    compiler->buffer->stub_count += 2;
  }
}

static size_t compile_branch(struct compiler *compiler, const struct instruction *in) {
  enum x86_condition condition = conditions[in->opcode >> 4] & 15;
  uint32_t target = compiler->pc + 1 + in->offset;
  if (UNLIKELY(compiler->debts) && is_far_branch(in))
    branch_far(compiler, in, condition, target);
  else
    branch_to(compiler, in, condition, 1, target);
  return 1;
}

/* Whether the instruction at `pc` is an exit whose code is only a `ret`. */
static bool is_bare_exit(const struct compiler *compiler, size_t pc) {
  return compiler->code[pc].opcode == OP_EXIT &&
         !(compiler->marks[pc] & (MARK_FUNCTION | MARK_STEP_CHECK)) &&
         (!compiler->debts || compiler->debts[pc] == EXIT_DEBT);
}

/* A branch over one instruction is how clang writes a select, and often the end of a loop. A
 * processor takes only one jump in a cycle, so the way that goes on should need none. */
__attribute__((noinline)) static size_t compile_skip(struct compiler *compiler,
                                                     const struct instruction *in) {
  const struct instruction *skipped = peek(compiler, 1);
  bool is_goto = skipped->opcode == OP_GOTO || skipped->opcode == OP_GOTOL;
  bool is_move = operation_of(skipped) == ALU_MOV && skipped->offset == 0 &&
                 (class_of(skipped) == CLASS_ALU32 || class_of(skipped) == CLASS_ALU64);
  enum x86_condition opposite = conditions[in->opcode >> 4] ^ 1;
  if (is_goto) {
    branch_to(compiler, in, opposite, 2, compiler->pc + 1 + distance_of(skipped));
  } else if (is_bare_exit(compiler, compiler->pc + 1)) {
    compiler->native_offsets[compiler->pc + 1] = RETURN_OFFSET;
    branch_to(compiler, in, opposite, 1, compiler->pc + 1);
  } else if (!is_move) {
    return compile_branch(compiler, in);
  } else {
    uint8_t *at = emit_conditional_move(emit_comparison(compiler->at, in), opposite, skipped);
    if (compiler->debts) {
      at = x86_memory(at, WIDE | X_LEA, RAX, x86_at(COUNTER, -1));
      at = x86_registers(at, WIDE | X_CMOV | opposite << 8, COUNTER, RAX);
    }
    compiler->at = at;
  }
  /* The pass charges for both, but the second has been paid for where it runs. */
  if (compiler->debts)
    compiler->debt--;
  return 2;
}

/* clang ends many loops with a branch that leaves and a goto that repeats. They change places. */
__attribute__((noinline)) static size_t compile_branch_and_goto(struct compiler *compiler,
                                                                const struct instruction *in) {
  int32_t back = peek(compiler, 1)->offset + 1;
  if (back >= 0 || (in->offset < 0 && in->offset >= back))
    return compile_branch(compiler, in);
  uint32_t next = compiler->pc + 1;
  branch_to(compiler, in, conditions[in->opcode >> 4] ^ 1, 2, next + back);
  prepare_jump(compiler, 1, next + in->offset);
  add_fixup(compiler, FIXUP_JUMP, ALWAYS, next + in->offset, compiler->at);
  return 2;
}

size_t compile_condition(struct compiler *compiler, const struct instruction *in) {
  if (in->offset == 1)
    return compile_skip(compiler, in);
  return in[1].opcode == OP_GOTO ? compile_branch_and_goto(compiler, in)
                                 : compile_branch(compiler, in);
}

static void bail_unless_below(struct compiler *compiler, unsigned reg, uint32_t limit) {
  const uint8_t *compare = compiler->at;
  compiler->at = x86_arithmetic_imm(compiler->at, WIDE, DO_CMP, reg, (int32_t)limit);
  bail_if(compiler, IF_ABOVE_EQUAL, compare);
}

/* Sets rax to the number of instructions from `first` to the address in `reg`, as pc_at does. */
static uint8_t *emit_instruction_number(uint8_t *at, unsigned reg, uint32_t first) {
  at = x86_memory(at, WIDE | X_LEA, RAX, x86_at(reg, -(int32_t)code_address(first)));
  return x86_shift(at, WIDE, DO_ROL, RAX, 64 - 3);
}

/* Turns an instruction's number in rax into the address of its entry in run->native_offsets. */
static uint8_t *emit_offset_address(uint8_t *at) {
  at = x86_shift(at, WIDE, DO_SHL, RAX, 2);
  return x86_memory(at, WIDE | x86_into_register(DO_ADD), RAX, RUN_FIELD(native_offsets));
}

/* Jumps to, or calls, the code whose native offset is at `offset`. */
static uint8_t *emit_indirect(uint8_t *at, enum x86_group operation, struct x86_address offset) {
  at = x86_memory(at, X_LOAD, RAX, offset);
  at = x86_memory(at, WIDE | x86_into_register(DO_ADD), RAX, RUN_FIELD(native));
  return x86_registers(x86_byte(at, PREFIX_NOTRACK), X_INDIRECT, operation, RAX);
}

__attribute__((cold, noinline)) static void compile_gotox(struct compiler *compiler,
                                                          const struct instruction *in) {
  const struct bpf_function *function = compiler->function;
  unsigned reg = machine_register(in->dst);
  check_steps(compiler);
  if (compiler->marks[compiler->pc] & MARK_INDEXED) {
    struct jump_table table = compiler->program->index_tables[in->imm];
    bail_unless_below(compiler, reg, table.count);
    struct x86_address entry = {ORIGIN, reg, 2, (int32_t)table.address};
    uint8_t *at = x86_memory(compiler->at, WIDE | X_MOVSXD, RAX, entry);
    compiler->at = x86_arithmetic_imm(at, WIDE, DO_ADD, RAX, compiler->pc + 1 - function->start);
  } else {
    compiler->at = emit_instruction_number(compiler->at, reg, function->start);
  }
  bail_unless_below(compiler, RAX, function->end - function->start);
  struct x86_address offset = x86_at(RAX, (int32_t)function->start * 4);
  uint8_t *at = x86_memory(emit_offset_address(compiler->at), X_ARITHMETIC_IMM8, DO_CMP, offset);
  compiler->at = x86_byte(at, 0);
  bail_if(compiler, IF_EQUAL, compiler->at);
  at = compiler->at;
  if (compiler->debts) {
    /* The target can be any leader, so its debt is read at run time. */
    int32_t to_debts = (int32_t)(compiler->program->count + 1) * 4;
    at = x86_memory(at, WIDE | X_MOVSXD, ORIGIN, x86_at(RAX, offset.displacement + to_debts));
    at = x86_memory(at, WIDE | X_LEA, COUNTER,
                    (struct x86_address){COUNTER, ORIGIN, 0, -(compiler->debt + 1)});
    at = x86_memory(at, WIDE | X_LOAD, ORIGIN, RUN_FIELD(origin));
  }
  compiler->at = emit_indirect(at, DO_JUMP, offset);
}

__attribute__((cold)) size_t compile_dispatch(struct compiler *compiler) {
  const struct bpf_program *program = compiler->program;
  struct dispatch dispatch;
  if (!match_dispatch(program, compiler->pc, &dispatch))
    return 0;
  /* A hole bails at the very end, so the counter cannot be corrected on the way. */
  if (compiler->debts && compiler->debt != DISPATCH_DEBT)
    return 0;
  uint32_t number = dispatch.table - program->address_tables;
  struct table_copy *copy = &compiler->buffer->tables[number];
  /* Each table is tried for one place only, which keeps the work and the code linear. */
  if (!copy->after_dispatch) {
    copy->after_dispatch = compiler->pc + DISPATCH_LENGTH;
    if (can_copy_table(program, compiler->function, &compiler->liveness, &dispatch))
      copy->function = compiler->function;
    copy->are_registers_dead = dispatch.are_registers_dead;
    copy->has_holes = dispatch.has_holes;
  }
  if (!copy->function || copy->after_dispatch != compiler->pc + DISPATCH_LENGTH)
    return 0;

  unsigned index = machine_register(dispatch.index), entry = machine_register(dispatch.entry);
  check_steps(compiler);
  if (copy->has_holes ||
      !bounds_is_below(&compiler->bounds, compiler->pc, dispatch.index, dispatch.table->count)) {
    copy->stub = compiler->buffer->stub_count;
    bail_unless_below(compiler, index, dispatch.table->count);
  }
  compiler->at = x86_immediate(compiler->at, 0x058d48, 3); /* lea rax, [rip + the fixup] */
  add_fixup(compiler, FIXUP_TABLE, ALWAYS, number, compiler->at);
  uint8_t *at = compiler->at;
  struct x86_address native_entry = {RAX, index, 3, 0};
  if (!copy->are_registers_dead) {
    at = x86_memory(at, WIDE | X_LEA, RAX, native_entry);
    native_entry = x86_at(RAX, 0);
    at = x86_shift(at, WIDE, DO_SHL, index, 3);
    at = x86_memory(at, WIDE | X_LEA, entry, x86_at(index, (int32_t)dispatch.table->address));
    at = x86_memory(at, WIDE | X_LOAD, machine_register(dispatch.target),
                    (struct x86_address){ORIGIN, entry, 0, 0});
  }
  compiler->at = x86_memory(x86_byte(at, PREFIX_NOTRACK), X_INDIRECT, DO_JUMP, native_entry);
  return DISPATCH_LENGTH;
}

static void enter_frame(struct compiler *compiler, unsigned clobbers) {
  unsigned frame = machine_register(FRAME_POINTER);
  const uint8_t *compare = compiler->at;
  compiler->at =
      x86_memory(compiler->at, WIDE | x86_into_register(DO_CMP), frame, RUN_FIELD(lowest_frame));
  bail_if(compiler, IF_EQUAL, compare);
  for (unsigned reg = 6; reg < FRAME_POINTER; reg++)
    if (clobbers >> reg & 1)
      compiler->at = x86_register_opcode(compiler->at, BYTE_PUSH, machine_register(reg));
  compiler->at = x86_arithmetic_imm(compiler->at, WIDE, DO_SUB, frame,
                                    (int32_t)compiler->program->frame_bytes);
}

static void leave_frame(struct compiler *compiler, unsigned clobbers) {
  uint8_t *at = x86_arithmetic_imm(compiler->at, WIDE, DO_ADD, machine_register(FRAME_POINTER),
                                   (int32_t)compiler->program->frame_bytes);
  for (unsigned reg = FRAME_POINTER - 1; reg >= 6; reg--)
    if (clobbers >> reg & 1)
      at = x86_register_opcode(at, BYTE_POP, machine_register(reg));
  /* r1 to r5 */
  compiler->at = x86_zero(x86_zero(x86_zero(x86_zero(x86_zero(at, RDI), R8), R9), R10), R11);
}

/* The callee's exit has left no debt, but the pass is about to charge for the call. */
static void note_return(struct compiler *compiler) {
  compiler->debt = -1;
}

__attribute__((noinline)) static void compile_call(struct compiler *compiler,
                                                   const struct instruction *in) {
  if (in->src == CALL_LOCAL) {
    uint32_t target = compiler->pc + distance_of(in);
    unsigned clobbers = ~compiler->program->preserved[target];
    enter_frame(compiler, clobbers);
    prepare_jump(compiler, 1, target);
    add_fixup(compiler, FIXUP_CALL, ALWAYS, target, compiler->at);
    leave_frame(compiler, clobbers);
    note_return(compiler);
  } else if (in->offset == HELPER_JUMPS) {
    bail_if(compiler, ALWAYS, compiler->at);
  } else if (in->offset == HELPER_PLAIN) {
    set_debt(compiler, 1, 0);
    compiler->at = emit_helper_call(compiler->at, compiler->pc);
  } else {
    compile_lookup(compiler, &compiler->program->lookups[in->offset - 1]);
  }
}

/* Helpers are left to the interpreter. */
__attribute__((cold, noinline)) static void compile_callx(struct compiler *compiler,
                                                          const struct instruction *in) {
  unsigned reg = machine_register(in->dst);
  compiler->at = emit_instruction_number(compiler->at, reg, 0);
  bail_unless_below(compiler, RAX, compiler->program->count);
  uint8_t *at = x86_memory(compiler->at, WIDE | x86_into_register(DO_ADD), RAX, RUN_FIELD(marks));
  compiler->at = x86_byte(x86_memory(at, X_UNARY8, DO_TEST, x86_at(RAX, 0)), MARK_FUNCTION);
  bail_if(compiler, IF_EQUAL, compiler->at);
  compiler->at = emit_offset_address(emit_instruction_number(compiler->at, reg, 0));
  enter_frame(compiler, ~0U);
  set_debt(compiler, 1, 0);
  compiler->at = emit_indirect(compiler->at, DO_CALL, x86_at(RAX, 0));
  leave_frame(compiler, ~0U);
}

/* Beside a call, one jump more hardly counts. */
static bool is_goto_worth_a_copy(const struct compiler *compiler) {
  uint32_t leader = compiler->bounds.leader;
  return compiler->has_cases && !(leader && compiler->code[leader - 1].opcode == OP_CALL);
}

size_t compile_control(struct compiler *compiler, const struct instruction *in) {
  uint32_t target = compiler->pc + distance_of(in);
  switch (in->opcode) {
  case OP_GOTO:
  case OP_GOTOL:
    prepare_jump(compiler, 1, target);
    if (!is_goto_worth_a_copy(compiler) || !copy_way_to_gotox(compiler, compiler->pc, target))
      add_fixup(compiler, FIXUP_JUMP, ALWAYS, target, compiler->at);
    return 1;
  case OP_MAY_GOTO:
    prepare_jump(compiler, 1, target);
    compiler->at = x86_arithmetic_memory(compiler->at, DO_SUB, RUN_FIELD(may_gotos_left), 1);
    add_fixup(compiler, FIXUP_JUMP, IF_SIGN, target, compiler->at);
    return 1;
  case OP_GOTOX:
    compile_gotox(compiler, in);
    return 1;
  case OP_CALL:
    compile_call(compiler, in);
    return 1;
  case OP_CALLX:
    compile_callx(compiler, in);
    return 1;
  default: /* OP_EXIT */
    set_debt(compiler, 1, 0);
    compiler->at = x86_byte(compiler->at, BYTE_RET);
    return 1;
  }
}
