/* BPF instructions, as RFC 9669 encodes them. An opcode is a class in its low three bits and,
 * above that, either a source bit and an operation or a size and a mode. */
#ifndef GRAFT_ARCH_BPF_BPF_H
#define GRAFT_ARCH_BPF_BPF_H

#include "graph/arch.h"

extern const struct arch arch_bpf;

/* It can lie anywhere in an input. */
struct __attribute__((packed, may_alias)) instruction {
  uint8_t opcode;
  uint8_t dst : 4;
  uint8_t src : 4;
  int16_t offset;
  int32_t imm;
};

enum {
  INSTRUCTION_BYTES = 8,
  IMM_FIELD = 4, /* where fields lie in an instruction */
  OFFSET_FIELD = 2,
  FRAME_POINTER = 10,
  REGISTER_COUNT = 11,
};

enum instruction_class {
  CLASS_LD,
  CLASS_LDX,
  CLASS_ST,
  CLASS_STX,
  CLASS_ALU32,
  CLASS_JMP,
  CLASS_JMP32,
  CLASS_ALU64,
};

enum {
  SOURCE_REGISTER = 0x08
};

enum alu_operation {
  ALU_ADD = 0x00,
  ALU_SUB = 0x10,
  ALU_MUL = 0x20,
  ALU_DIV = 0x30, /* signed if the offset is 1, as is ALU_MOD */
  ALU_OR = 0x40,
  ALU_AND = 0x50,
  ALU_LSH = 0x60,
  ALU_RSH = 0x70,
  ALU_NEG = 0x80,
  ALU_MOD = 0x90,
  ALU_XOR = 0xa0,
  ALU_MOV = 0xb0, /* extends the sign of as many bits as the offset says */
  ALU_ARSH = 0xc0,
  ALU_END = 0xd0, /* byte order, of as many bits as the immediate says */
};

enum jump_operation {
  JUMP_ALWAYS = 0x00,
  JUMP_EQ = 0x10,
  JUMP_GT = 0x20,
  JUMP_GE = 0x30,
  JUMP_SET = 0x40,
  JUMP_NE = 0x50,
  JUMP_SGT = 0x60,
  JUMP_SGE = 0x70,
  JUMP_CALL = 0x80,
  JUMP_EXIT = 0x90,
  JUMP_LT = 0xa0,
  JUMP_LE = 0xb0,
  JUMP_SLT = 0xc0,
  JUMP_SLE = 0xd0,
  JUMP_MAY = 0xe0,
};

enum access_size {
  SIZE_32 = 0x00,
  SIZE_16 = 0x08,
  SIZE_8 = 0x10,
  SIZE_64 = 0x18,
};

enum access_mode {
  MODE_IMM = 0x00,
  MODE_PACKET = 0x20,
  MODE_PACKET_INDEXED = 0x40,
  MODE_MEMORY = 0x60,
  MODE_SIGNED = 0x80,
  MODE_ATOMIC = 0xc0,
};

/* The immediate of an atomic: one of these, or ALU_ADD, OR, AND or XOR with or without FETCH. */
enum atomic_operation {
  ATOMIC_FETCH = 0x01,
  ATOMIC_XCHG = 0xe1,
  ATOMIC_CMPXCHG = 0xf1,
  ATOMIC_LOAD = 0x100,
  ATOMIC_STORE = 0x110,
};

enum opcode {
  OP_LDDW = 0x18,
  OP_LOAD64 = 0x79,
  OP_ADD64_REGISTER = 0x0f,
  OP_MOV64_REGISTER = 0xbf,
  OP_GOTO = 0x05,
  OP_GOTOL = 0x06,
  OP_GOTOX = 0x0d,
  OP_CALL = 0x85,
  OP_CALLX = 0x8d,
  OP_EXIT = 0x95,
  OP_MAY_GOTO = 0xe5,
};

/* The source field of a call, and of a lddw. */
enum {
  CALL_HELPER = 0,
  CALL_LOCAL = 1,
  CALL_KERNEL_ID = 2,
  LDDW_CODE_ADDRESS = 4,
  LDDW_MAP_BY_INDEX = 5,
  LDDW_VALUE_BY_INDEX = 6,
};

static inline const struct instruction *instruction_at(const uint8_t *bytes) {
  return (const struct instruction *)bytes;
}

static inline unsigned class_of(const struct instruction *instruction) {
  return instruction->opcode & 0x07;
}

static inline unsigned operation_of(const struct instruction *instruction) {
  return instruction->opcode & 0xf0;
}

static inline unsigned mode_of(const struct instruction *instruction) {
  return instruction->opcode & 0xe0;
}

/* src << 4 | dst */
static inline unsigned registers_of(const struct instruction *instruction) {
  return ((const uint8_t *)instruction)[1];
}

static inline unsigned access_bytes(const struct instruction *instruction) {
  return 0x08010204 >> (instruction->opcode & SIZE_64) & 0xff;
}

static inline bool is_jump_class(const struct instruction *instruction) {
  return ((instruction->opcode - CLASS_JMP) & 6) == 0; /* or CLASS_JMP32, which is next */
}

/* Whether it is a jump or a call that holds the distance to its target. */
static inline bool is_relative(const struct instruction *instruction) {
  if (instruction->opcode == OP_CALL)
    return instruction->src == CALL_LOCAL;
  return is_jump_class(instruction) && instruction->opcode != OP_GOTOX &&
         instruction->opcode != OP_CALLX && instruction->opcode != OP_EXIT;
}

/* Whether the next instruction can run after this one. */
static inline bool falls_through(const struct instruction *instruction) {
  uint8_t opcode = instruction->opcode;
  return opcode != OP_EXIT && opcode != OP_GOTO && opcode != OP_GOTOL && opcode != OP_GOTOX;
}

/* Whether it is a jump over the next instruction. */
static inline bool is_skip(const struct instruction *instruction) {
  return instruction->offset == 1 && is_jump_class(instruction) && instruction->opcode != OP_CALL;
}

static inline bool has_long_distance(const struct instruction *instruction) {
  return instruction->opcode == OP_CALL || instruction->opcode == OP_GOTOL;
}

/* From such an instruction to its target, in instructions. */
static inline int64_t distance_of(const struct instruction *instruction) {
  return (int64_t)(has_long_distance(instruction) ? instruction->imm : instruction->offset) + 1;
}

/* The value of a lddw, which takes two instructions' room. */
static inline uint64_t wide_immediate(const struct instruction *lddw) {
  return (uint32_t)lddw[0].imm | (uint64_t)(uint32_t)lddw[1].imm << 32;
}

#endif
