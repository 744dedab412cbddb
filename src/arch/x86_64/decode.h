/* Finding where an x86-64 instruction ends, and which part of it is a distance. */
#ifndef GRAFT_ARCH_X86_64_DECODE_H
#define GRAFT_ARCH_X86_64_DECODE_H

#include "base/bytes.h"

/* What an instruction does with the place that its distance leads to. */
enum operand_use {
  USE_ADDRESS, /* it makes a pointer, which may lie outside the thing that it was derived from */
  USE_ACCESS,  /* it reads or updates the bytes there */
  USE_STORE,   /* it only overwrites them */
  USE_CALL,
  USE_JUMP,
};

struct x86_instruction {
  uint8_t length;
  uint8_t field; /* the offset of the distance */
  uint8_t width; /* of the distance: 1, 4, or 0 if there is none */
  uint8_t use;   /* an operand_use */
  bool is_indirect_call;
  bool is_padding; /* a long nop */
};

/* False if `code` does not start with a whole instruction of a form that is known here. */
bool x86_decode(struct bytes code, struct x86_instruction *instruction);

#endif
