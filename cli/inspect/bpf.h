/* Spells BPF instructions as LLVM and the kernel do. */
#ifndef GRAFT_CLI_INSPECT_BPF_H
#define GRAFT_CLI_INSPECT_BPF_H

#include "support.h"

struct bpf_instruction {
  uint32_t length;
  const char *text; /* of a branch, up to its destination */
  bool is_branch;   /* a jump, or a call within the program */
  int64_t distance; /* of a branch, in bytes from the end of the instruction */
};

/* False if the bytes are no instruction. */
bool bpf_decode(const uint8_t *bytes, size_t size, struct bpf_instruction *instruction);

#endif
