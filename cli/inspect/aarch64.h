/* Decodes AArch64 instructions. */
#ifndef GRAFT_CLI_INSPECT_AARCH64_H
#define GRAFT_CLI_INSPECT_AARCH64_H

#include "inspect/operands.h"

enum {
  AARCH64_INSTRUCTION_BYTES = 4
};

struct aarch64_instruction {
  struct mc_operands operands; /* none, unless it is of a class that holds a number */
  bool is_relative;            /* its last operand is a place, given as a distance */
  bool is_to_page;             /* it is an adrp, so that distance is in pages */
  int64_t distance;            /* in bytes, from the instruction */
};

struct aarch64_instruction aarch64_decode(uint32_t word);

/* The instruction in Arm's syntax, less the last operand if `omits_place`. It opens Capstone on
 * first use, and exits if that is not installed. */
const char *aarch64_text(uint32_t word, bool omits_place);

#endif
