/* Whether a register's value is needed again. An emitter asks about few places, so a short search
 * from each costs less than an analysis of the whole function. */
#ifndef GRAFT_ARCH_BPF_EMIT_LIVENESS_H
#define GRAFT_ARCH_BPF_EMIT_LIVENESS_H

#include "arch/bpf/emit/program.h"

/* Set `code`, and zero the rest. */
struct liveness {
  const struct instruction *code;
  uint32_t dead_pc; /* where the last search found these registers dead, for later ones to stop */
  uint16_t dead_registers;
};

/* Whether the search proves that from `pc` on nothing reads the values of these registers, which
 * are a bit each. */
bool are_dead(struct liveness *liveness, unsigned registers, uint32_t pc);

#endif
