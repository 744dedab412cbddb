#include "arch/x86_64/host/bpf/encodings.h"

/* clang-format off */
#define ITSELF(reg, unused) (reg)
#define FIELD(reg) (0x40 | ((reg) & 8) >> 1 | ((reg) & 7) << 19)
#define PAIR(operand, reg) (FIELD(reg) | (operand) >> 3 | (0xc0 | ((operand) & 7)) << 16)
#define ACCESS(index, reg) \
  (FIELD(reg) | ((index) & 8) >> 2 | RSP << 16 | (((index) & 7) << 3 | ORIGIN) << 24)

/* A macro cannot expand itself, so the rows are named again. */
#define ROWS(row) \
  row(0, RSI), row(1, RDI), row(2, R8), row(3, R9), row(4, R10), row(5, R11), row(6, RBX), \
  row(7, R13), row(8, R14), row(9, R15), row(10, R12)
#define PAIRS(number, reg) [(number) << 4] = FOR_MACHINE_REGISTERS(PAIR, reg)
#define ACCESSES(number, reg) [number] = {FOR_MACHINE_REGISTERS(ACCESS, reg)}

#define WIDTHS(narrow, wide, operation, opcode, group) \
  [(narrow) | (operation)] = ENCODING(opcode, group), \
  [(wide) | (operation)] = ENCODING(WIDE | (opcode), group)
#define ALU(operation, opcode, group) WIDTHS(CLASS_ALU32, CLASS_ALU64, operation, opcode, group)
#define JUMP(operation, opcode, group) WIDTHS(CLASS_JMP32, CLASS_JMP, operation, opcode, group)
#define SOURCES(kind, operation, group) \
  kind(operation, X_ARITHMETIC_IMM, group), kind((operation) | SOURCE_REGISTER, (group) << 3 | 1, 0)
#define COMPARISON(operation) SOURCES(JUMP, operation, DO_CMP)

const struct encodings encodings = {
    .operations = {
        SOURCES(ALU, ALU_ADD, DO_ADD), SOURCES(ALU, ALU_SUB, DO_SUB), SOURCES(ALU, ALU_OR, DO_OR),
        SOURCES(ALU, ALU_AND, DO_AND), SOURCES(ALU, ALU_XOR, DO_XOR),
        ALU(ALU_LSH, X_SHIFT_IMM, DO_SHL), ALU(ALU_RSH, X_SHIFT_IMM, DO_SHR),
        ALU(ALU_ARSH, X_SHIFT_IMM, DO_SAR),
        ALU(ALU_MOV | SOURCE_REGISTER, X_STORE, 0),
        COMPARISON(JUMP_EQ), COMPARISON(JUMP_NE),
        COMPARISON(JUMP_GT), COMPARISON(JUMP_GE), COMPARISON(JUMP_LT), COMPARISON(JUMP_LE),
        COMPARISON(JUMP_SGT), COMPARISON(JUMP_SGE), COMPARISON(JUMP_SLT), COMPARISON(JUMP_SLE),
        JUMP(JUMP_SET, X_UNARY, DO_TEST), JUMP(JUMP_SET | SOURCE_REGISTER, X_TEST, 0),
    },
    .pairs = {ROWS(PAIRS)},
    .accesses = {ROWS(ACCESSES)},
    .operands = {FOR_MACHINE_REGISTERS(PAIR, 0)},
    .registers = {FOR_MACHINE_REGISTERS(ITSELF, 0)},
};
/* clang-format on */
