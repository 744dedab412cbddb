/* An exact step budget that costs about one addition for each join and one test for each loop.
 *
 * Compiled code keeps a counter in a register, and lets it fall behind. Before the instruction at
 * `pc`, by whatever path it was reached,
 *
 *   the steps that are left = counter - program->debts[pc]
 *
 * Straight-line code just runs up the debt. The first edge that leads to a place decides the debt
 * there, so only the other edges have to correct the counter. The debt is zero at the start of a
 * function, at a MARK_LABEL, during a call of a helper, and after an exit. Where it can be, it is
 * DISPATCH_DEBT at the start of a jump through a table, which then needs no correction.
 *
 * At a MARK_STEP_CHECK, and before a gotox, compiled code tests that steps_needed are left, and
 * otherwise leaves the rest to the interpreter, which counts one by one. No path between two tests
 * is longer than that, so compiled code never runs an instruction that the budget does not cover.
 */
#ifndef GRAFT_ARCH_BPF_EMIT_STEPS_H
#define GRAFT_ARCH_BPF_EMIT_STEPS_H

#include "arch/bpf/emit/program.h"

enum {
  STEP_MARGIN = 128,
  EXIT_DEBT = -1,     /* an exit with this needs no correction */
  DISPATCH_DEBT = -5, /* dispatch.h shows the five instructions */
};

/* The steps that must be left for compiled code to go on at this instruction. It has to make local
 * calls and exits itself, however few are left, so a test follows each of those at once. */
static inline int32_t steps_needed(const struct instruction *in) {
  bool is_local_call = in->opcode == OP_CALL && in->src == CALL_LOCAL;
  return is_local_call || in->opcode == OP_CALLX || in->opcode == OP_EXIT ? 1 : STEP_MARGIN;
}

/* A far branch is seldom the one that repeats a hot loop, and often one of many to the end of the
 * work. So an emitter may correct the counter for it out of line, only when it is taken. */
static inline bool is_far_branch(const struct instruction *in) {
  return falls_through(in) && in->opcode != OP_MAY_GOTO && (in->offset < -24 || in->offset > 24);
}

/* Fills in `debts`, and marks the places of the tests, which become leaders. The targets of local
 * calls must have MARK_STEP_CHECK already. Each array has count + 1 entries. */
bool plan_steps(const struct instruction *code, uint32_t count, uint8_t *marks, int32_t *debts,
                bool corrects_out_of_line, struct arena *scratch);

#endif
