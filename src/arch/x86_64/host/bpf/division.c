/* Division, which in BPF never faults: x / 0 is 0, x % 0 is x, and overflow wraps. clang leaves
 * constant divisors to us, so they become multiplications by a scaled reciprocal. */
#include "arch/x86_64/host/bpf/compile.h"

__extension__ typedef unsigned __int128 uint128;

static unsigned ceiling_log2(uint32_t divisor) {
  return 32 - __builtin_clz(divisor - 1);
}

static uint8_t *multiply_high(uint8_t *at, enum x86_group operation, uint64_t factor, unsigned by) {
  return x86_registers(x86_constant(at, RAX, factor), WIDE | X_UNARY, operation, by);
}

/* These three leave the quotient in rdx. */
static uint8_t *divide_unsigned32(uint8_t *at, unsigned dividend, uint32_t divisor) {
  return multiply_high(x86_move(at, 0, RCX, dividend), DO_MUL, UINT64_MAX / divisor + 1, RCX);
}

/* The reciprocal has 65 bits, so the product with its top bit is a separate addition. */
static uint8_t *divide_unsigned64(uint8_t *at, unsigned dividend, uint32_t divisor) {
  unsigned log = ceiling_log2(divisor);
  at = multiply_high(at, DO_MUL, (uint64_t)(((uint128)1 << (64 + log)) / divisor) + 1, dividend);
  at = x86_move(at, WIDE, RAX, dividend);
  at = x86_arithmetic(at, WIDE, DO_SUB, RAX, RDX);
  at = x86_shift(at, WIDE, DO_SHR, RAX, 1);
  at = x86_arithmetic(at, WIDE, DO_ADD, RDX, RAX);
  return x86_shift(at, WIDE, DO_SHR, RDX, log - 1);
}

static uint8_t *divide_signed(uint8_t *at, unsigned width, unsigned dividend, uint32_t divisor) {
  unsigned log = ceiling_log2(divisor);
  at = x86_registers(at, WIDE | (width ? X_LOAD : X_MOVSXD), RCX, dividend);
  at = multiply_high(at, DO_IMUL, (uint64_t)(((uint128)1 << (63 + log)) / divisor) + 1, RCX);
  at = x86_arithmetic(at, WIDE, DO_ADD, RDX, RCX);
  at = x86_shift(at, WIDE, DO_SAR, RDX, log - 1);
  at = x86_shift(at, WIDE, DO_SAR, RCX, 63);
  return x86_arithmetic(at, WIDE, DO_SUB, RDX, RCX);
}

static uint8_t *divide_by_constant(uint8_t *at, const struct instruction *in) {
  unsigned width = width_of(in), dst = machine_register(in->dst);
  if (in->offset)
    at = divide_signed(at, width, dst, in->imm);
  else
    at = width ? divide_unsigned64(at, dst, in->imm) : divide_unsigned32(at, dst, in->imm);
  if (operation_of(in) == ALU_DIV)
    return x86_move(at, width, dst, RDX);
  at = x86_immediate(x86_registers(at, width | X_IMUL_IMM, RDX, RDX), in->imm, 4);
  return x86_arithmetic(at, width, DO_SUB, dst, RDX);
}

/* Divides rax by rcx, which is not zero, into rax and rdx. */
static uint8_t *divide_registers(uint8_t *at, unsigned width, bool is_signed) {
  if (!is_signed)
    return x86_registers(x86_zero(at, RDX), width | X_UNARY, DO_DIV, RCX);
  uint8_t *to_usual =
      x86_short_jump(x86_arithmetic_imm(at, width, DO_CMP, RCX, -1), IF_NOT_EQUAL, 0);
  /* x / -1 is -x / 1, which cannot overflow. */
  at = x86_registers(to_usual, width | X_UNARY, DO_NEG, RAX);
  at = x86_registers(at, width | X_UNARY, DO_NEG, RCX);
  x86_aim(to_usual, at);
  return x86_registers(x86_opcode(at, width | BYTE_CDQ, 0), width | X_UNARY, DO_IDIV, RCX);
}

/* Many processors divide 32-bit numbers several times faster. */
static uint8_t *divide_wide_registers(uint8_t *at, bool is_signed) {
  at = x86_arithmetic(at, WIDE, DO_OR, RDX, RCX);
  uint8_t *to_narrow = x86_short_jump(x86_shift(at, WIDE, DO_SHR, RDX, 32), IF_EQUAL, 0);
  uint8_t *to_end = x86_short_jump(divide_registers(to_narrow, WIDE, is_signed), ALWAYS, 0);
  x86_aim(to_narrow, to_end);
  at = x86_registers(to_end, X_UNARY, DO_DIV, RCX);
  x86_aim(to_end, at);
  return at;
}

static uint8_t *divide_by_anything(uint8_t *at, const struct instruction *in) {
  unsigned width = width_of(in), dst = machine_register(in->dst);
  at = in->opcode & SOURCE_REGISTER ? x86_move(at, width, RCX, machine_register(in->src))
                                    : x86_constant(at, RCX, in->imm);
  /* With a zero divisor, rcx is the quotient and this is the remainder. */
  at = x86_move(at, width, RDX, dst);
  at = x86_move(at, width, RAX, RCX);
  uint8_t *to_end = x86_short_jump(x86_registers(at, width | X_TEST, RCX, RCX), IF_EQUAL, 0);
  at = x86_move(to_end, width, RAX, dst);
  at = width ? divide_wide_registers(at, in->offset) : divide_registers(at, 0, in->offset);
  x86_aim(to_end, at);
  return x86_move(at, width, dst, operation_of(in) == ALU_DIV ? RAX : RDX);
}

size_t compile_division(struct compiler *compiler, const struct instruction *in) {
  bool is_constant = !(in->opcode & SOURCE_REGISTER) && in->imm >= 2;
  uint8_t *at = save_rcx(compiler, compiler->at);
  at = is_constant ? divide_by_constant(at, in) : divide_by_anything(at, in);
  compiler->at = x86_memory(restore_rcx(compiler, at), WIDE | X_LOAD, ORIGIN, RUN_FIELD(origin));
  return 1;
}
