/* Decodes x86-64 instructions with Zydis, which is opened on first use. */
#ifndef GRAFT_CLI_INSPECT_X86_H
#define GRAFT_CLI_INSPECT_X86_H

#include "inspect/operands.h"

struct x86_instruction {
  uint32_t length;
  char text[128];       /* in Intel syntax */
  const char *mnemonic; /* for rewriting a branch, whose operand is its destination */
  bool is_branch;       /* to `distance` */
  bool has_distance;    /* it is a direct branch, or has an operand relative to rip */
  int64_t distance;     /* from the end of the instruction */
  struct mc_operands operands;
};

/* False if the bytes are no instruction. Exits if Zydis is not installed. */
bool x86_decode(const uint8_t *bytes, size_t size, struct x86_instruction *instruction);

#endif
