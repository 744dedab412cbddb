/* An instruction's operands as LLVM's disassembler numbers them, for decode_operand. */
#ifndef GRAFT_CLI_INSPECT_OPERANDS_H
#define GRAFT_CLI_INSPECT_OPERANDS_H

#include "support.h"

enum {
  MAX_MC_OPERANDS = 16
};

struct mc_operands {
  struct {
    bool has_value; /* a register has none */
    int64_t value;
  } items[MAX_MC_OPERANDS];
  uint32_t count;
};

static inline void add_register_operand(struct mc_operands *operands) {
  operands->count++;
}

static inline void add_value_operand(struct mc_operands *operands, int64_t value) {
  operands->items[operands->count].has_value = true;
  operands->items[operands->count++].value = value;
}

#endif
