#include "arch/bpf/emit/steps.h"

#include "arch/bpf/emit/dispatch.h"

enum {
  /* A gotox may lead to any leader, just after a test, so this leaves room for the instructions
   * that an emitter fuses with it. */
  LONGEST_UNTESTED = STEP_MARGIN - 8,
};

/* The debt at `pc`, for the first edge that arrives there with `debt`. */
static int32_t choose_debt(const struct instruction *code, uint32_t count, const uint8_t *marks,
                           uint32_t pc, int32_t debt) {
  if (marks[pc] & (MARK_FUNCTION | MARK_LABEL))
    return 0;
  /* An emitter can turn a branch over an exit into a branch to it, if both ways have this debt. */
  for (uint32_t exit = max_u64(pc, 2) - 1; exit <= pc; exit++)
    if (code[exit].opcode == OP_EXIT && is_skip(&code[exit - 1]))
      return EXIT_DEBT;
  /* A join just before a jump through a table then needs no correction on the way there. */
  uint32_t last = pc + (marks[pc] & MARK_LEADER ? LONGEST_WAY_TO_GOTOX - DISPATCH_LENGTH : 0);
  for (int32_t ahead = 0; pc <= last && pc + DISPATCH_LENGTH <= count && falls_through(&code[pc]);
       ahead += !(marks[pc++] & MARK_INSIDE))
    if (code[pc].opcode == (CLASS_ALU64 | ALU_LSH) &&
        code[pc + DISPATCH_LENGTH - 1].opcode == OP_GOTOX)
      return DISPATCH_DEBT - ahead;
  return debt;
}

bool plan_steps(const struct instruction *code, uint32_t count, uint8_t *marks, int32_t *debts,
                bool corrects_out_of_line, struct arena *scratch) {
  /* By the target of jumps: the most instructions since a test, or zero if none leads
   * there.
   */
  uint8_t *untested_at = arena_array(scratch, count + 1, 1, 0);
  if (!untested_at)
    return false;
  int32_t debt = 0;
  uint32_t untested = 0;
  bool follows_call = false;
  for (uint32_t pc = 0; pc <= count; pc += code[pc].opcode == OP_LDDW ? 2 : 1) {
    const struct instruction *in = &code[pc];
    if (follows_call)
      debts[pc] = 0;
    else if (!untested_at[pc])
      debts[pc] = choose_debt(code, count, marks, pc, debt);
    debt = debts[pc] + 1;

    untested = max_u64(untested, untested_at[pc]);
    if (follows_call || untested >= LONGEST_UNTESTED ||
        (marks[pc] & (MARK_FUNCTION | MARK_LOOP | MARK_STEP_CHECK))) {
      marks[pc] |= MARK_STEP_CHECK | MARK_LEADER;
      untested = 0;
    }
    untested++;

    follows_call = in->opcode == OP_CALL || in->opcode == OP_CALLX;
    if (is_relative(in) && !follows_call) {
      uint32_t target = pc + distance_of(in);
      if (target > pc && !untested_at[target])
        debts[target] = choose_debt(code, count, marks, target, debt);
      untested_at[target] = max_u64(untested_at[target], untested);
      /* In line, the counter is corrected before a branch, whichever way that goes. */
      if (!corrects_out_of_line || !is_far_branch(in))
        debt = debts[target];
    }
    if (!falls_through(in) || in->opcode == 0) {
      debt = 0;
      untested = 0;
    }
  }
  return true;
}
