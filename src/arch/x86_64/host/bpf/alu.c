/* Arithmetic. BPF has two-address instructions and no rotate, scaled addition, narrowing move or
 * indexed load, so clang spells those out. The compiler puts them together again. */
#include "arch/x86_64/host/bpf/compile.h"

static enum x86_group group_of(const struct instruction *in) {
  static const uint8_t groups[16] = {
      [ALU_ADD >> 4] = DO_ADD, [ALU_SUB >> 4] = DO_SUB,  [ALU_OR >> 4] = DO_OR,
      [ALU_AND >> 4] = DO_AND, [ALU_XOR >> 4] = DO_XOR,  [ALU_LSH >> 4] = DO_SHL,
      [ALU_RSH >> 4] = DO_SHR, [ALU_ARSH >> 4] = DO_SAR,
  };
  return groups[in->opcode >> 4] & 7;
}

static unsigned bits_of(const struct instruction *in) {
  return width_of(in) ? 64 : 32;
}

/* The processor masks the count just as BPF does. */
static uint8_t *emit_shift(uint8_t *at, const struct instruction *in) {
  return x86_immediate(at, constant_encoding(in) | (uint32_t)in->imm << 24, 4);
}

/* Whether `next` does `operation` to the register that `in` wrote, at the same width. */
static bool continues(const struct instruction *in, const struct instruction *next,
                      unsigned operation) {
  return next->opcode == (class_of(in) | operation) && next->dst == in->dst;
}

/* Whether a lea can multiply by it. */
static inline bool is_scale(int32_t factor) {
  return factor == 2 || factor == 3 || factor == 5 || factor == 9;
}

/* These two take BPF registers. */
__attribute__((noinline)) static uint8_t *emit_scaled(uint8_t *at, unsigned width, unsigned to,
                                                      unsigned from, int32_t factor,
                                                      int32_t addend) {
  struct x86_address sum = {machine_register(from), machine_register(from),
                            __builtin_ctz(factor - 1), addend};
  return x86_memory(at, width | X_LEA, machine_register(to), sum);
}

static inline uint8_t *emit_multiply(uint8_t *at, unsigned width, unsigned to, unsigned from,
                                     int32_t factor) {
  if (is_scale(factor))
    return emit_scaled(at, width, to, from, factor, 0);
  return x86_immediate(emit_encoding(at, ENCODING(width | X_IMUL_IMM, 0) | pair_encoding(to, from)),
                       factor, 4);
}

/* a = b; one of them <<= n; the other >>= bits - n; either |= the other. */
__attribute__((noinline)) static size_t compile_rotation(struct compiler *compiler,
                                                         const struct instruction *in) {
  const struct instruction *first = peek(compiler, 1), *second = peek(compiler, 2);
  bool is_left_first = operation_of(first) == ALU_LSH;
  const struct instruction *left = is_left_first ? first : second,
                           *right = is_left_first ? second : first;
  unsigned pair = 1U << in->dst | 1U << in->src, width = width_of(in);
  if (left->opcode != (class_of(in) | ALU_LSH) || right->opcode != (class_of(in) | ALU_RSH) ||
      in->dst == in->src || (1U << left->dst | 1U << right->dst) != pair || left->imm <= 0 ||
      right->imm <= 0 || (uint32_t)left->imm + right->imm != bits_of(in))
    return 0;
  const struct instruction *merge = peek(compiler, 3);
  if (merge->opcode != (class_of(in) | ALU_OR | SOURCE_REGISTER) ||
      (1U << merge->dst | 1U << merge->src) != pair)
    return 0;

  bool keeps_half = !are_dead(&compiler->liveness, 1U << merge->src, compiler->pc + 4);
  uint8_t *at = compiler->at;
  if (keeps_half || merge->dst == in->dst)
    at = x86_move(at, width, machine_register(in->dst), machine_register(in->src));
  at = x86_shift(at, width, DO_ROL, machine_register(merge->dst), left->imm);
  if (keeps_half) {
    const struct instruction *half = merge->src == left->dst ? left : right;
    at = x86_shift(at, width, group_of(half), machine_register(half->dst), half->imm);
  }
  compiler->at = at;
  return 4;
}

/* For an instruction that takes one place, and whose code ends at `end`. */
static size_t finish(struct compiler *compiler, uint8_t *end) {
  compiler->at = end;
  return 1;
}

static inline size_t compile_plain_move(struct compiler *compiler, const struct instruction *in) {
  compiler->at = emit_with_register(compiler->at, in);
  return 1;
}

__attribute__((noinline)) static size_t compile_sign_extension(struct compiler *compiler,
                                                               const struct instruction *in) {
  unsigned opcode = in->offset == 8 ? X_MOVSX8 : in->offset == 16 ? X_MOVSX16 : X_MOVSXD;
  return finish(compiler, x86_registers(compiler->at, width_of(in) | opcode,
                                        machine_register(in->dst), machine_register(in->src)));
}

/* These make one three-address instruction of a move and what follows it. */
static size_t compile_move_and_add(struct compiler *compiler, const struct instruction *in) {
  if (in->src == FRAME_POINTER && in[2].opcode == OP_LDDW && compile_whole_lookup(compiler, in))
    return WHOLE_LOOKUP_LENGTH;
  compiler->at = x86_memory(compiler->at, width_of(in) | X_LEA, machine_register(in->dst),
                            x86_at(machine_register(in->src), in[1].imm));
  return 2;
}

static size_t compile_move_and_sum(struct compiler *compiler, const struct instruction *in) {
  struct x86_address sum = {machine_register(in->src),
                            machine_register(in[1].src == in->dst ? in->src : in[1].src), 0, 0};
  return 1 + finish(compiler,
                    x86_memory(compiler->at, width_of(in) | X_LEA, machine_register(in->dst), sum));
}

static size_t compile_move_and_multiply(struct compiler *compiler, const struct instruction *in) {
  return 1 +
         finish(compiler, emit_multiply(compiler->at, width_of(in), in->dst, in->src, in[1].imm));
}

static size_t compile_move_and_mask(struct compiler *compiler, const struct instruction *in) {
  if (in[1].imm != UINT8_MAX && in[1].imm != UINT16_MAX)
    return compile_plain_move(compiler, in);
  return 1 +
         finish(compiler, x86_registers(compiler->at, in[1].imm == UINT8_MAX ? X_MOVZX8 : X_MOVZX16,
                                        machine_register(in->dst), machine_register(in->src)));
}

static size_t compile_move_and_shift(struct compiler *compiler, const struct instruction *in) {
  unsigned third = operation_of(peek(compiler, 2));
  return (third == ALU_LSH || third == ALU_RSH) && compile_rotation(compiler, in)
             ? 4
             : compile_plain_move(compiler, in);
}

static size_t compile_register_move(struct compiler *compiler, const struct instruction *in) {
  static instruction_compiler *const by_next[32] = {
      [ALU_ADD >> 3] = compile_move_and_add,
      [(ALU_ADD | SOURCE_REGISTER) >> 3] = compile_move_and_sum,
      [ALU_MUL >> 3] = compile_move_and_multiply,
      [ALU_AND >> 3] = compile_move_and_mask,
      [ALU_LSH >> 3] = compile_move_and_shift,
      [ALU_RSH >> 3] = compile_move_and_shift,
  };
  if (in->offset)
    return compile_sign_extension(compiler, in);
  /* A rotation may shift the original first. */
  instruction_compiler *fused = by_next[in[1].opcode >> 3];
  if (fused && class_of(peek(compiler, 1)) == class_of(in) &&
      (in[1].dst == in->dst || fused == compile_move_and_shift))
    return fused(compiler, in);
  return compile_plain_move(compiler, in);
}

static size_t compile_left_shift(struct compiler *compiler, const struct instruction *in) {
  unsigned width = width_of(in), dst = machine_register(in->dst);
  const struct instruction *next = peek(compiler, 1);
  if (width && in->imm == 32 && next->imm == 32 &&
      (continues(in, next, ALU_RSH) || continues(in, next, ALU_ARSH))) {
    unsigned opcode = operation_of(next) == ALU_RSH ? X_LOAD : WIDE | X_MOVSXD;
    compiler->at = x86_registers(compiler->at, opcode, dst, dst);
    return 2;
  }
  if (in->imm >= 1 && in->imm <= 3) {
    if (continues(in, next, ALU_ADD | SOURCE_REGISTER) && next->src != in->dst) {
      struct x86_address sum = {machine_register(next->src), dst, in->imm, 0};
      compiler->at = x86_memory(compiler->at, width | X_LEA, dst, sum);
      return 2;
    }
    bool may_dispatch = next->opcode == OP_LDDW && in[3].opcode == OP_ADD64_REGISTER &&
                        in[4].opcode == OP_LOAD64 && in[5].opcode == OP_GOTOX;
    size_t taken = may_dispatch ? compile_dispatch(compiler) : 0;
    if (taken)
      return taken;
  }
  compiler->at = emit_shift(compiler->at, in);
  return 1;
}

static size_t compile_byte_order(struct compiler *compiler, const struct instruction *in) {
  enum {
    X_BSWAP = 0xc80f
  };
  unsigned dst = machine_register(in->dst);
  uint8_t *at = compiler->at;
  if (in->opcode != (CLASS_ALU32 | ALU_END)) {
    at = x86_register_opcode(at, (in->imm == 64 ? WIDE : 0) | X_BSWAP, dst);
    at = in->imm == 16 ? x86_shift(at, 0, DO_SHR, dst, 16) : at;
  } else if (in->imm != 64) {
    at = x86_registers(at, in->imm == 16 ? X_MOVZX16 : X_LOAD, dst, dst);
  }
  return finish(compiler, at);
}

static size_t compile_with_register(struct compiler *compiler, const struct instruction *in) {
  return finish(compiler, emit_with_register(compiler->at, in));
}

static size_t compile_with_constant(struct compiler *compiler, const struct instruction *in) {
  compiler->at = emit_with_constant(compiler->at, in);
  return 1;
}

static size_t compile_constant_move(struct compiler *compiler, const struct instruction *in) {
  unsigned dst = machine_register(in->dst);
  uint64_t value = width_of(in) ? (uint64_t)in->imm : (uint32_t)in->imm;
  return finish(compiler,
                value ? x86_constant(compiler->at, dst, value) : x86_zero(compiler->at, dst));
}

static size_t compile_scaling(struct compiler *compiler, const struct instruction *in) {
  if (is_scale(in->imm) && continues(in, peek(compiler, 1), ALU_ADD))
    return 1 + finish(compiler, emit_scaled(compiler->at, width_of(in), in->dst, in->dst, in->imm,
                                            in[1].imm));
  return finish(compiler, emit_multiply(compiler->at, width_of(in), in->dst, in->dst, in->imm));
}

static size_t compile_multiplication(struct compiler *compiler, const struct instruction *in) {
  return finish(compiler, x86_registers(compiler->at, width_of(in) | X_IMUL,
                                        machine_register(in->dst), machine_register(in->src)));
}

static size_t compile_right_shift(struct compiler *compiler, const struct instruction *in) {
  return finish(compiler, emit_shift(compiler->at, in));
}

static size_t compile_variable_shift(struct compiler *compiler, const struct instruction *in) {
  uint8_t *at = compiler->at;
  if (compiler->debts)
    at = x86_move(at, WIDE, RAX, COUNTER);
  at = x86_move(at, 0, RCX, machine_register(in->src));
  at = x86_registers(at, width_of(in) | X_SHIFT_CL, group_of(in), machine_register(in->dst));
  return finish(compiler, compiler->debts ? x86_move(at, WIDE, COUNTER, RAX) : at);
}

static size_t compile_negation(struct compiler *compiler, const struct instruction *in) {
  return finish(compiler, x86_registers(compiler->at, width_of(in) | X_UNARY, DO_NEG,
                                        machine_register(in->dst)));
}

static size_t compile_class_ld(struct compiler *compiler, const struct instruction *in) {
  /* The loads of classic BPF, and the instruction that traps, are left to the interpreter. */
  if (in->opcode != OP_LDDW) {
    bail_if(compiler, ALWAYS, compiler->at);
    return 1;
  }
  uint64_t value = wide_immediate(in);
  unsigned dst = in->dst;
  if (in[2].opcode == (CLASS_ALU64 | ALU_ADD | SOURCE_REGISTER) && in[2].dst == dst &&
      in[2].src != dst && value <= INT32_MAX - INT16_MAX && peek(compiler, 2) == &in[2]) {
    const struct instruction *load = peek(compiler, 3);
    if (class_of(load) == CLASS_LDX && load->dst == dst && load->src == dst)
      return compile_indexed_load(compiler, in);
    compiler->at =
        emit_far_address(compiler->at, pair_encoding(dst, in[2].src), in[2].src, (int32_t)value);
    return 3;
  }
  compiler->at = x86_constant(compiler->at, machine_register(dst), value);
  return 2;
}

/* The opcodes that share their top five bits, by class. */
#define CLASSES(arithmetic, jump)                                                                  \
  compile_class_ld, compile_load, compile_store, compile_store, (arithmetic), (jump), (jump),      \
      (arithmetic)
#define ROW(operation, with_constant, with_register, jump)                                         \
  [operation] = CLASSES(with_constant, jump), CLASSES(with_register, jump)

instruction_compiler *const instruction_compilers[256] = {
    ROW(ALU_ADD, compile_with_constant, compile_with_register, compile_control),
    ROW(ALU_SUB, compile_with_constant, compile_with_register, compile_condition),
    ROW(ALU_MUL, compile_scaling, compile_multiplication, compile_condition),
    ROW(ALU_DIV, compile_division, compile_division, compile_condition),
    ROW(ALU_OR, compile_with_constant, compile_with_register, compile_condition),
    ROW(ALU_AND, compile_with_constant, compile_with_register, compile_condition),
    ROW(ALU_LSH, compile_left_shift, compile_variable_shift, compile_condition),
    ROW(ALU_RSH, compile_right_shift, compile_variable_shift, compile_condition),
    ROW(ALU_NEG, compile_negation, NULL, compile_control),
    ROW(ALU_MOD, compile_division, compile_division, compile_control),
    ROW(ALU_XOR, compile_with_constant, compile_with_register, compile_condition),
    ROW(ALU_MOV, compile_constant_move, compile_register_move, compile_condition),
    ROW(ALU_ARSH, compile_right_shift, compile_variable_shift, compile_condition),
    ROW(ALU_END, compile_byte_order, compile_byte_order, compile_condition),
    [OP_MAY_GOTO] = compile_control,
};
