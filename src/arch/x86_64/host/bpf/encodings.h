/* Ready-made x86-64 encodings of the commonest instructions.
 *
 * An encoding is a word whose bytes are a REX prefix, an opcode, a ModRM byte and perhaps a SIB
 * byte. One table has the bits that a BPF opcode decides, and others those that its registers
 * decide, so an instruction takes two look-ups and one store. */
#ifndef GRAFT_ARCH_X86_64_HOST_BPF_ENCODINGS_H
#define GRAFT_ARCH_X86_64_HOST_BPF_ENCODINGS_H

#include "arch/bpf/bpf.h"
#include "arch/x86_64/host/bpf/instructions.h"

/* Where r0 to r10 live. trampolines.S has the same assignment. rax is scratch, and so is rcx
 * between save_rcx and restore_rcx. */
#define FOR_MACHINE_REGISTERS(apply, argument)                                                     \
  apply(RSI, argument), apply(RDI, argument), apply(R8, argument), apply(R9, argument),            \
      apply(R10, argument), apply(R11, argument), apply(RBX, argument), apply(R13, argument),      \
      apply(R14, argument), apply(R15, argument), apply(R12, argument)

enum {
  ORIGIN = RDX, /* run->origin; multiplying and dividing load it again */
  RUN = RBP,
  COUNTER = RCX, /* of steps, under a step budget */
};

/* Of a one-byte x86_opcode, with an x86_group or zero. */
#define ENCODING(opcode, group) ((opcode) >> 16 | ((opcode) & 0xff) << 8 | (group) << 19)

struct encodings {
  uint32_t operations[256]; /* by opcode: of moves, comparisons and plain arithmetic */
  /* By registers_of: src is the register field, and dst the operand. */
  uint32_t pairs[REGISTER_COUNT << 4];
  /* By the register field, and then what is added to ORIGIN. */
  uint32_t accesses[REGISTER_COUNT][16];
  uint32_t operands[16];
  uint8_t registers[16];
};

extern const struct encodings encodings __attribute__((visibility("hidden")));

static inline unsigned machine_register(unsigned bpf_register) {
  return encodings.registers[bpf_register];
}

static inline uint8_t *emit_encoding(uint8_t *at, uint32_t encoding) {
  store32(at, encoding);
  return at + 3;
}

static inline uint32_t pair_encoding(unsigned field, unsigned operand) {
  return encodings.pairs[field << 4 | operand];
}

/* dst op= src */
static inline uint8_t *emit_with_register(uint8_t *at, const struct instruction *in) {
  return emit_encoding(at, encodings.operations[in->opcode] | encodings.pairs[registers_of(in)]);
}

/* dst op= a constant, which is the caller's to add. */
static inline uint32_t constant_encoding(const struct instruction *in) {
  return encodings.operations[in->opcode] | encodings.operands[in->dst];
}

/* For the operations that also take a constant of one byte. */
static inline uint8_t *emit_with_constant(uint8_t *at, const struct instruction *in) {
  int32_t value = in->imm;
  uint32_t encoding = constant_encoding(in);
  if (fits_int8(value))
    return x86_byte(emit_encoding(at, encoding | ENCODING(X_ARITHMETIC_IMM8, 0)), value);
  return x86_immediate(emit_encoding(at, encoding), value, 4);
}

/* Between the BPF register `value` and the memory at `base` + `offset`. */
static inline uint8_t *emit_access(uint8_t *at, unsigned opcode, unsigned value, unsigned base,
                                   int32_t offset) {
  uint32_t encoding = encodings.accesses[value][base];
  at = x86_opcode(at, opcode, encoding);
  encoding >>= 16;
  if (offset == 0)
    return x86_immediate(at, encoding, 2);
  if (fits_int8(offset))
    return x86_immediate(at, encoding | 0x40 | (uint32_t)offset << 16, 3);
  return x86_immediate(at, encoding | 0x80 | (uint64_t)offset << 16, 6);
}

/* A lea of `base` + `offset`, in four bytes. `encoding` has that register as its operand. */
static inline uint8_t *emit_far_address(uint8_t *at, uint32_t encoding, unsigned base,
                                        int32_t offset) {
  enum {
    TO_FAR_MEMORY = 0x40 << 16, /* from a register, in ModRM */
    ONLY_R12 = 0x24 << 24,      /* the SIB byte that this base needs */
  };
  at = emit_encoding(at, (encoding ^ TO_FAR_MEMORY) | ENCODING(WIDE | X_LEA, 0) | ONLY_R12);
  return x86_immediate(at + (base == FRAME_POINTER), offset, 4);
}

#endif
