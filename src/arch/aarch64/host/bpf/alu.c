/* Arithmetic. AArch64's is BPF's: shifts use the low bits of their count, dividing by zero gives
 * zero, the one signed overflow wraps, and a 32-bit result clears the upper half. */
#include "arch/aarch64/host/bpf/compile.h"

enum {
  SBFM = 0x13000000,
  UBFM = 0x53000000,
  BITFIELD_64 = 1 << 22,
};

/* Moves bits `low` to `high` of `from` to the bottom of `to`, and extends them. */
static void emit_extract(struct compiler *compiler, uint32_t opcode, unsigned to, unsigned from,
                         unsigned low, unsigned high) {
  emit(compiler,
       opcode | (opcode & WIDE ? BITFIELD_64 : 0) | low << 16 | high << 10 | from << 5 | to);
}

static void compile_move(struct compiler *compiler, const struct instruction *in) {
  unsigned to = machine_register(in->dst), from = machine_register(in->src);
  if (!(in->opcode & SOURCE_REGISTER))
    emit_constant(compiler, to, width_of(in) ? (uint64_t)in->imm : (uint32_t)in->imm);
  else if (in->offset)
    emit_extract(compiler, width_of(in) | SBFM, to, from, 0, (unsigned)in->offset - 1);
  else
    emit_move(compiler, width_of(in), to, from);
}

static void compile_byte_order(struct compiler *compiler, const struct instruction *in) {
  unsigned reg = machine_register(in->dst), bits = (unsigned)in->imm;
  if (in->opcode == (CLASS_ALU32 | ALU_END)) { /* to little-endian, which only truncates */
    emit_extract(compiler, WIDE | UBFM, reg, reg, 0, bits - 1);
    return;
  }
  emit(compiler, 0xdac00c00 | reg << 5 | reg); /* rev */
  emit_extract(compiler, WIDE | UBFM, reg, reg, 64 - bits, 63);
}

static void compile_division(struct compiler *compiler, const struct instruction *in) {
  unsigned reg = machine_register(in->dst), divisor = machine_register(in->src);
  if (!(in->opcode & SOURCE_REGISTER))
    emit_constant(compiler, divisor = SECOND_SCRATCH, (uint64_t)in->imm);
  bool wants_remainder = operation_of(in) == ALU_MOD;
  emit_registers(compiler, width_of(in) | (in->offset ? A_SDIV : A_UDIV),
                 wants_remainder ? SCRATCH : reg, reg, divisor);
  if (wants_remainder)
    emit_registers(compiler, width_of(in) | A_MSUB | reg << 10, reg, SCRATCH, divisor);
}

void compile_arithmetic(struct compiler *compiler, const struct instruction *in) {
  static const uint32_t opcodes[16] = {
      [ALU_ADD >> 4] = A_ADD, [ALU_SUB >> 4] = A_SUB, [ALU_MUL >> 4] = A_MUL,
      [ALU_OR >> 4] = A_ORR,  [ALU_AND >> 4] = A_AND, [ALU_XOR >> 4] = A_EOR,
      [ALU_LSH >> 4] = A_LSL, [ALU_RSH >> 4] = A_LSR, [ALU_ARSH >> 4] = A_ASR,
  };
  unsigned reg = machine_register(in->dst);
  switch (operation_of(in)) {
  case ALU_MOV:
    compile_move(compiler, in);
    break;
  case ALU_END:
    compile_byte_order(compiler, in);
    break;
  case ALU_DIV:
  case ALU_MOD:
    compile_division(compiler, in);
    break;
  case ALU_NEG:
    emit_registers(compiler, width_of(in) | A_SUB, reg, ZERO, reg);
    break;
  default:
    emit_with_operand(compiler, opcodes[in->opcode >> 4], reg, in);
  }
}
