/* clang's jump through an address table, which an emitter can turn into one range check and a jump
 * through a copy of the table that holds native addresses:
 *
 *   index <<= 3; entry = TABLE ll; entry += index; target = *(u64 *)entry; gotox target */
#ifndef GRAFT_ARCH_BPF_EMIT_DISPATCH_H
#define GRAFT_ARCH_BPF_EMIT_DISPATCH_H

#include "arch/bpf/emit/liveness.h"

enum {
  DISPATCH_LENGTH = 6, /* the lddw counts twice */
  LONGEST_WAY_TO_GOTOX = 20,
};

struct dispatch {
  const struct jump_table *table;
  unsigned index, entry, target; /* registers */
  bool are_registers_dead;       /* otherwise those three must get their values */
  bool has_holes;
};

/* Whether such a jump starts at `pc`. Sets all of *dispatch but its last two fields. */
bool match_dispatch(const struct bpf_program *program, uint32_t pc, struct dispatch *dispatch);

/* Whether each entry of the table is a MARK_LABEL of this function, or a hole that leads outside
 * it. A hole goes to the interpreter, at the start of the sequence, so the registers must be
 * unchanged: holes are allowed only if the registers are dead. It takes time in proportion to the
 * table. */
bool can_copy_table(const struct bpf_program *program, const struct bpf_function *function,
                    struct liveness *liveness, struct dispatch *dispatch);

/* Whether a gotox of this function follows `pc` within LONGEST_WAY_TO_GOTOX instructions, if no
 * branch is taken, with no call and no skip on the way. Returns the end of the gotox or of the
 * first goto on the way, and otherwise zero. */
uint32_t way_to_gotox(const struct bpf_program *program, const struct bpf_function *function,
                      uint32_t pc);

/* The instruction that an entry of an address table leads to. */
static inline uint64_t table_target(const struct bpf_program *program,
                                    const struct jump_table *table, uint32_t index) {
  return pc_at(load64(program->memory + (table->address - MEMORY_BASE) + (size_t)index * 8));
}

#endif
