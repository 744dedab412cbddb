/* Encoding the x86-64 instructions that the compiler uses. Each function writes one at `at` and
 * returns its end; it may overwrite the 8 bytes after that. */
#ifndef GRAFT_ARCH_X86_64_HOST_BPF_INSTRUCTIONS_H
#define GRAFT_ARCH_X86_64_HOST_BPF_INSTRUCTIONS_H

#include "base/bytes.h"

/* clang-format off */
enum x86_register {
  RAX, RCX, RDX, RBX, RSP, RBP, RSI, RDI, R8, R9, R10, R11, R12, R13, R14, R15,
  NO_INDEX = RSP,
};

/* Flipping the lowest bit negates one. */
enum x86_condition {
  IF_BELOW = 2, IF_ABOVE_EQUAL, IF_EQUAL, IF_NOT_EQUAL, IF_BELOW_EQUAL, IF_ABOVE, IF_SIGN,
  IF_LESS = 12, IF_GREATER_EQUAL, IF_LESS_EQUAL, IF_GREATER,
  ALWAYS,
};

/* What the register field selects, in the opcodes that have one operand. */
enum x86_group {
  DO_ADD = 0, DO_OR = 1, DO_AND = 4, DO_SUB = 5, DO_XOR = 6, DO_CMP = 7, /* arithmetic */
  DO_ROL = 0, DO_SHL = 4, DO_SHR = 5, DO_SAR = 7,                        /* shifts */
  DO_TEST = 0, DO_NEG = 3, DO_MUL = 4, DO_IMUL = 5, DO_DIV = 6, DO_IDIV = 7, /* X_UNARY */
  DO_CALL = 2, DO_JUMP = 4,                                              /* X_INDIRECT */
};
/* clang-format on */

/* An opcode of one or two bytes, the first one lowest, and how wide its operands are. */
enum x86_opcode {
  X_MOVSXD = 0x63,
  X_IMUL_IMM = 0x69,
  X_ARITHMETIC_IMM = 0x81,
  X_ARITHMETIC_IMM8 = 0x83,
  X_TEST = 0x85,
  X_XCHG = 0x87,
  X_STORE8 = 0x88,
  X_STORE = 0x89,
  X_LOAD = 0x8b,
  X_LEA = 0x8d,
  X_SHIFT_IMM = 0xc1,
  X_STORE8_IMM = 0xc6,
  X_STORE_IMM = 0xc7,
  X_SHIFT_CL = 0xd3,
  X_UNARY8 = 0xf6,
  X_UNARY = 0xf7,
  X_INDIRECT = 0xff,
  X_CMOV = 0x400f,
  X_IMUL = 0xaf0f,
  X_CMPXCHG = 0xb10f,
  X_MOVZX8 = 0xb60f,
  X_MOVZX16 = 0xb70f,
  X_MOVSX8 = 0xbe0f,
  X_MOVSX16 = 0xbf0f,
  X_XADD = 0xc10f,

  WIDE = 0x08 << 16,
};

enum x86_byte {
  PREFIX_16_BITS = 0x66,
  PREFIX_NOTRACK = 0x3e,
  PREFIX_LOCK = 0xf0,
  BYTE_CDQ = 0x99,
  BYTE_PUSH = 0x50,
  BYTE_POP = 0x58,
  BYTE_MOVE_IMM = 0xb8,
  BYTE_RET = 0xc3,
  BYTE_CALL = 0xe8,
  BYTE_JUMP = 0xe9,
  BYTE_SHORT_JUMP = 0xeb,
  BYTE_SHORT_BRANCH = 0x70,
};

/* base + (index << scale) + displacement */
struct x86_address {
  uint8_t base, index, scale;
  int32_t displacement;
};

static inline struct x86_address x86_at(unsigned base, int32_t displacement) {
  return (struct x86_address){base, NO_INDEX, 0, displacement};
}

static inline bool fits_int8(int64_t value) {
  return value == (int8_t)value;
}

/* The arithmetic that changes its other operand, and that which changes its register. */
static inline unsigned x86_into_operand(enum x86_group operation) {
  return operation << 3 | 1;
}

static inline unsigned x86_into_register(enum x86_group operation) {
  return operation << 3 | 3;
}

static inline uint8_t *x86_byte(uint8_t *at, unsigned byte) {
  *at = byte;
  return at + 1;
}

static inline uint8_t *x86_immediate(uint8_t *at, uint64_t value, unsigned size) {
  store64(at, value);
  return at + size;
}

/* Nearly every instruction needs a REX prefix for its width or its registers, so all get one. */
static inline uint8_t *x86_opcode(uint8_t *at, unsigned opcode, unsigned high_register_bits) {
  at[0] = 0x40 | opcode >> 16 | high_register_bits;
  return (opcode & 0xff00) ? x86_immediate(at + 1, opcode, 2) : x86_byte(at + 1, opcode);
}

/* An opcode that has the register in its last byte. */
static inline uint8_t *x86_register_opcode(uint8_t *at, unsigned opcode, unsigned reg) {
  return x86_opcode(at, opcode + ((reg & 7) << ((opcode & 0xff00) ? 8 : 0)), reg >> 3);
}

static inline uint8_t *x86_registers(uint8_t *at, unsigned opcode, unsigned reg, unsigned operand) {
  at = x86_opcode(at, opcode, (reg & 8) >> 1 | operand >> 3);
  return x86_byte(at, 0xc0 | reg << 3 | (operand & 7)); /* the top bit of `reg` is lost in 0xc0 */
}

static inline uint8_t *x86_memory(uint8_t *at, unsigned opcode, unsigned reg,
                                  struct x86_address address) {
  unsigned base = address.base & 7;
  bool has_index_byte = address.index != NO_INDEX || base == RSP;
  unsigned mode = !fits_int8(address.displacement) ? 2 : address.displacement || base == RBP;
  at = x86_opcode(at, opcode, (reg & 8) >> 1 | (address.index & 8) >> 2 | address.base >> 3);
  at[0] = mode << 6 | (reg & 7) << 3 | (has_index_byte ? RSP : base);
  at[1] = address.scale << 6 | (address.index & 7) << 3 | base;
  return x86_immediate(at + 1 + has_index_byte, address.displacement, mode * mode);
}

/* In the rest, `width` is WIDE or zero. */
static inline uint8_t *x86_move(uint8_t *at, unsigned width, unsigned to, unsigned from) {
  return x86_registers(at, width | X_LOAD, to, from);
}

static inline uint8_t *x86_arithmetic(uint8_t *at, unsigned width, enum x86_group operation,
                                      unsigned to, unsigned from) {
  return x86_registers(at, width | x86_into_register(operation), to, from);
}

static inline uint8_t *x86_arithmetic_imm(uint8_t *at, unsigned width, enum x86_group operation,
                                          unsigned to, int32_t value) {
  at = x86_registers(at, width | (fits_int8(value) ? X_ARITHMETIC_IMM8 : X_ARITHMETIC_IMM),
                     operation, to);
  return x86_immediate(at, value, fits_int8(value) ? 1 : 4);
}

static inline uint8_t *x86_arithmetic_memory(uint8_t *at, enum x86_group operation,
                                             struct x86_address to, int32_t value) {
  at = x86_memory(at, WIDE | (fits_int8(value) ? X_ARITHMETIC_IMM8 : X_ARITHMETIC_IMM), operation,
                  to);
  return x86_immediate(at, value, fits_int8(value) ? 1 : 4);
}

static inline uint8_t *x86_shift(uint8_t *at, unsigned width, enum x86_group operation,
                                 unsigned reg, unsigned count) {
  return x86_byte(x86_registers(at, width | X_SHIFT_IMM, operation, reg), count);
}

/* Leaves the flags alone. */
static inline uint8_t *x86_constant(uint8_t *at, unsigned to, uint64_t value) {
  if (value <= UINT32_MAX)
    return x86_immediate(x86_register_opcode(at, BYTE_MOVE_IMM, to), value, 4);
  if ((int64_t)value == (int32_t)value)
    return x86_immediate(x86_registers(at, WIDE | X_STORE_IMM, 0, to), value, 4);
  return x86_immediate(x86_register_opcode(at, WIDE | BYTE_MOVE_IMM, to), value, 8);
}

static inline uint8_t *x86_zero(uint8_t *at, unsigned reg) {
  return x86_arithmetic(at, 0, DO_XOR, reg, reg);
}

static inline uint8_t *x86_short_jump(uint8_t *at, enum x86_condition condition, int distance) {
  at = x86_byte(at, condition == ALWAYS ? BYTE_SHORT_JUMP : BYTE_SHORT_BRANCH + condition);
  return x86_byte(at, distance);
}

/* The opcode of a jump with a distance of four bytes, and from that the one with a single byte. */
static inline unsigned x86_long_jump(enum x86_condition condition) {
  return condition == ALWAYS ? BYTE_JUMP : 0x800f | condition << 8;
}

static inline unsigned x86_shortened(unsigned jump) {
  return jump == BYTE_JUMP ? BYTE_SHORT_JUMP : (jump >> 8) - 0x80 + BYTE_SHORT_BRANCH;
}

/* Makes the short jump that ends at `jump_end` lead to `target`. */
static inline void x86_aim(uint8_t *jump_end, const uint8_t *target) {
  jump_end[-1] = (uint8_t)(target - jump_end);
}

/* The same for a jump with a distance of four bytes. */
static inline uint8_t *x86_near_jump(uint8_t *at, enum x86_condition condition) {
  return x86_immediate(at, x86_long_jump(condition), condition == ALWAYS ? 5 : 6);
}

static inline void x86_aim_near(uint8_t *jump_end, const uint8_t *target) {
  store32(jump_end - 4, (uint32_t)(target - jump_end));
}

#endif
