/* Jumps and calls. A local call is a native one, so return addresses stay on the host's stack. */
#include "arch/x86_64/host/bpf/compile.h"

#include "backend/bpf/helpers.h"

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
    return x86_immediate(emit_form(at, constant_form(in)), in->imm, 4);
  if (in->imm)
    return emit_with_constant(at, in);
  return emit_form(at, FORM(width_of(in) | X_TEST, 0) | pair_form(in->dst, in->dst));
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

__attribute__((noinline)) static size_t compile_branch(struct compiler *compiler,
                                                       const struct instruction *in) {
  const uint8_t *compare = compiler->at;
  compiler->at = emit_comparison(compiler->at, in);
  add_joint(compiler, JOINT_JUMP, conditions[in->opcode >> 4] & 15, compiler->pc + 1 + in->offset,
            compare);
  return 1;
}

/* A branch over one instruction is how clang writes a select, and often the end of a loop. */
__attribute__((noinline)) static size_t compile_skip(struct compiler *compiler,
                                                     const struct instruction *in) {
  const struct instruction *skipped = peek(compiler, 1);
  bool is_goto = skipped->opcode == OP_GOTO || skipped->opcode == OP_GOTOL;
  bool is_move = operation_of(skipped) == ALU_MOV && skipped->offset == 0 &&
                 (class_of(skipped) == CLASS_ALU32 || class_of(skipped) == CLASS_ALU64);
  if (!is_goto && !is_move)
    return compile_branch(compiler, in);
  enum x86_condition opposite = conditions[in->opcode >> 4] ^ 1;
  const uint8_t *compare = compiler->at;
  compiler->at = emit_comparison(compiler->at, in);
  if (is_goto)
    add_joint(compiler, JOINT_JUMP, opposite, compiler->pc + 1 + distance_of(skipped), compare);
  else
    compiler->at = emit_conditional_move(compiler->at, opposite, skipped);
  return 2;
}

size_t compile_condition(struct compiler *compiler, const struct instruction *in) {
  return in->offset == 1 ? compile_skip(compiler, in) : compile_branch(compiler, in);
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

/* Turns an instruction's number in rax, counted from `first`, into its native offset. */
static uint8_t *emit_native_offset(uint8_t *at, uint32_t first) {
  at = x86_memory(at, WIDE | X_LOAD, RCX, RUN_FIELD(native_offsets));
  return x86_memory(at, X_LOAD, RAX, (struct x86_address){RCX, RAX, 2, (int32_t)first * 4});
}

static uint8_t *emit_indirect(uint8_t *at, enum x86_group operation) {
  at = x86_memory(at, WIDE | x86_into_register(DO_ADD), RAX, RUN_FIELD(native));
  return x86_registers(at, X_INDIRECT, operation, RAX);
}

__attribute__((noinline)) static void compile_gotox(struct compiler *compiler,
                                                    const struct instruction *in) {
  const graft_bpf_program *function = compiler->function;
  unsigned reg = machine_register(in->dst);
  if (compiler->vm->marks[compiler->pc] & MARK_INDEXED) {
    struct index_table table = compiler->vm->index_tables.items[in->imm];
    bail_unless_below(compiler, reg, table.count);
    struct x86_address entry = {ORIGIN, reg, 2, (int32_t)table.address};
    uint8_t *at = x86_memory(compiler->at, WIDE | X_MOVSXD, RAX, entry);
    compiler->at = x86_arithmetic_imm(at, WIDE, DO_ADD, RAX, compiler->pc + 1 - function->start);
  } else {
    compiler->at = emit_instruction_number(compiler->at, reg, function->start);
  }
  bail_unless_below(compiler, RAX, function->end - function->start);
  uint8_t *test = emit_native_offset(compiler->at, function->start);
  compiler->at = x86_registers(test, X_TEST, RAX, RAX);
  bail_if(compiler, IF_EQUAL, test);
  compiler->at = emit_indirect(compiler->at, DO_JUMP);
}

static const struct address_table *find_table(const struct vm *vm, uint64_t address) {
  const struct address_table *table = vm->address_tables.items;
  uint32_t count = vm->address_tables.count;
  for (; count > 1; count -= count / 2)
    if (table[count / 2].address <= address)
      table += count / 2;
  return count && table->address == address ? table : NULL;
}

/* Whether each entry is a leader of this function. A hole that points outside it is allowed where
 * the registers are dead, since then the interpreter can start the sequence again. */
static bool can_copy_table(struct compiler *compiler, const struct address_table *table,
                           unsigned registers, bool *are_registers_dead) {
  const struct vm *vm = compiler->vm;
  bool has_holes = false;
  *are_registers_dead = true;
  for (uint32_t i = 0; i < table->count; i++) {
    uint64_t target = table_target(vm, table, i);
    if (!function_holds(compiler->function, target))
      has_holes = true;
    else if (!(vm->marks[target] & MARK_LEADER))
      return false;
    else if (*are_registers_dead)
      *are_registers_dead = are_dead(compiler, registers, target);
  }
  return *are_registers_dead || !has_holes;
}

/* The table, if these instructions start here:
 *   index <<= 3; entry = TABLE ll; entry += index; target = *(u64 *)entry; gotox target */
static const struct address_table *match_dispatch(const struct compiler *compiler,
                                                  const struct instruction *in) {
  const struct vm *vm = compiler->vm;
  const struct instruction *base = peek(compiler, 1), *add = peek(compiler, 3);
  if (in->opcode != (CLASS_ALU64 | ALU_LSH) || in->imm != 3 || base->dst == in->dst ||
      add->opcode != (CLASS_ALU64 | ALU_ADD | SOURCE_REGISTER) || add->dst != base->dst ||
      add->src != in->dst)
    return NULL;
  const struct instruction *load = peek(compiler, 4);
  if (load->opcode != (CLASS_LDX | MODE_MEMORY | SIZE_64) || load->src != base->dst || load->offset)
    return NULL;
  const struct instruction *jump = peek(compiler, 5);
  if (jump->opcode != OP_GOTOX || jump->dst != load->dst ||
      (vm->marks[compiler->pc + 5] & MARK_INDEXED))
    return NULL;
  return find_table(vm, wide_immediate(base));
}

/* Jumps through a copy of the table that holds native addresses. */
size_t compile_dispatch(struct compiler *compiler, const struct instruction *in) {
  const struct address_table *table = match_dispatch(compiler, in);
  if (!table)
    return 0;
  uint32_t number = table - compiler->vm->address_tables.items;
  struct table_copy *copy = &compiler->draft->tables[number];
  unsigned entry = peek(compiler, 1)->dst, target = peek(compiler, 4)->dst;
  bool are_registers_dead = false;
  /* Once a table, which keeps the work and the code linear. */
  if (copy->was_tried)
    return 0;
  copy->was_tried = true;
  if (!can_copy_table(compiler, table, 1U << in->dst | 1U << entry | 1U << target,
                      &are_registers_dead))
    return 0;
  copy->function = compiler->function;

  unsigned index = machine_register(in->dst);
  bail_unless_below(compiler, index, table->count);
  copy->stub = compiler->draft->bail_count - 1;
  compiler->at = x86_immediate(compiler->at, 0x058d48, 3); /* lea rax, [rip + the joint] */
  add_joint(compiler, JOINT_TABLE, ALWAYS, number, compiler->at);
  uint8_t *at = compiler->at;
  struct x86_address native_entry = {RAX, index, 3, 0};
  if (!are_registers_dead) {
    at = x86_memory(at, WIDE | X_LEA, RAX, native_entry);
    native_entry = x86_at(RAX, 0);
    at = x86_shift(at, WIDE, DO_SHL, index, 3);
    at = x86_memory(at, WIDE | X_LEA, machine_register(entry), x86_at(index, table->address));
    at = x86_memory(at, WIDE | X_LOAD, machine_register(target),
                    (struct x86_address){ORIGIN, machine_register(entry), 0, 0});
  }
  compiler->at = x86_memory(at, X_INDIRECT, DO_JUMP, native_entry);
  return 6;
}

static void enter_frame(struct compiler *compiler, unsigned clobbers) {
  unsigned frame = machine_register(FRAME_POINTER);
  const uint8_t *compare = compiler->at;
  compiler->at =
      x86_memory(compiler->at, WIDE | x86_into_register(DO_CMP), frame, RUN_FIELD(lowest_frame));
  bail_if(compiler, IF_EQUAL, compare);
  for (unsigned reg = 6; reg < FRAME_POINTER; reg++)
    if (clobbers >> reg & 1)
      compiler->at = x86_short_form(compiler->at, BYTE_PUSH, machine_register(reg));
  compiler->at = x86_arithmetic_imm(compiler->at, WIDE, DO_SUB, frame, compiler->vm->frame_bytes);
}

static void leave_frame(struct compiler *compiler, unsigned clobbers) {
  uint8_t *at = x86_arithmetic_imm(compiler->at, WIDE, DO_ADD, machine_register(FRAME_POINTER),
                                   compiler->vm->frame_bytes);
  for (unsigned reg = FRAME_POINTER - 1; reg >= 6; reg--)
    if (clobbers >> reg & 1)
      at = x86_short_form(at, BYTE_POP, machine_register(reg));
  /* r1 to r5 */
  compiler->at = x86_zero(x86_zero(x86_zero(x86_zero(x86_zero(at, RDI), R8), R9), R10), R11);
}

__attribute__((noinline)) static void compile_call(struct compiler *compiler,
                                                   const struct instruction *in) {
  if (in->src == CALL_LOCAL) {
    uint32_t target = compiler->pc + distance_of(in);
    unsigned clobbers = vm_function_at(compiler->vm, target)->clobbers;
    enter_frame(compiler, clobbers);
    add_joint(compiler, JOINT_CALL, ALWAYS, target, compiler->at);
    leave_frame(compiler, clobbers);
  } else if (compiler->vm->helpers.items[in->imm].function == helper_tail_call) {
    bail_if(compiler, ALWAYS, compiler->at);
  } else {
    uint8_t *at = x86_constant(compiler->at, RAX, compiler->pc);
    compiler->at = x86_memory(at, X_INDIRECT, DO_CALL, RUN_FIELD(helper_gate));
  }
}

/* Helpers are left to the interpreter. */
__attribute__((noinline)) static void compile_callx(struct compiler *compiler,
                                                    const struct instruction *in) {
  compiler->at = emit_instruction_number(compiler->at, machine_register(in->dst), 0);
  bail_unless_below(compiler, RAX, compiler->vm->count);
  uint8_t *at = x86_memory(compiler->at, WIDE | X_LOAD, RCX, RUN_FIELD(marks));
  at = x86_memory(at, X_UNARY8, DO_TEST, (struct x86_address){RCX, RAX, 0, 0});
  compiler->at = x86_byte(at, MARK_FUNCTION);
  bail_if(compiler, IF_EQUAL, compiler->at);
  enter_frame(compiler, ~0U);
  compiler->at = emit_indirect(emit_native_offset(compiler->at, 0), DO_CALL);
  leave_frame(compiler, ~0U);
}

size_t compile_control(struct compiler *compiler, const struct instruction *in) {
  switch (in->opcode) {
  case OP_GOTO:
  case OP_GOTOL:
    add_joint(compiler, JOINT_JUMP, ALWAYS, compiler->pc + distance_of(in), compiler->at);
    return 1;
  case OP_MAY_GOTO:
    compiler->at = x86_arithmetic_memory(compiler->at, DO_SUB, RUN_FIELD(may_gotos_left), 1);
    add_joint(compiler, JOINT_JUMP, IF_SIGN, compiler->pc + distance_of(in), compiler->at);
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
    compiler->at = x86_byte(compiler->at, BYTE_RET);
    return 1;
  }
}
