/* What the interpreter does besides running a program: strict mode, and coverage. */
#ifndef GRAFT_BACKEND_BPF_OBSERVE_H
#define GRAFT_BACKEND_BPF_OBSERVE_H

#include "backend/bpf/vm.h"

/* ---- strict.c ---- */

/* By register: an address in the object that its value was derived from, or zero if that is not
 * known. */
struct origins {
  uint32_t of[REGISTER_COUNT];
};

struct strict {
  struct origins origins;
  struct spilled {
    uint32_t value, origin;
  } stack[]; /* by 8 bytes, from the top down */
};

/* In vm->arena. */
struct strict *strict_new(struct vm *vm);

/* Checks the instruction that is about to run, and follows it. False after a trap. */
bool strict_step(graft_bpf_call *run, const struct instruction *in);

/* For memory that a helper is about to use. False after a trap. */
bool strict_check_argument(graft_bpf_call *run, uint64_t address, uint64_t size, bool is_write);

/* At the start of a program or a callback, and after a helper. */
void strict_note_arguments(graft_bpf_call *run);
void strict_note_result(graft_bpf_call *run);

/* Around a call. The second restores the registers from `first` on. Neither needs the mode on. */
static inline struct origins strict_origins(const graft_bpf_call *run) {
  return run->strict ? run->strict->origins : (struct origins){0};
}

static inline void strict_restore(graft_bpf_call *run, const struct origins *saved,
                                  unsigned first) {
  for (unsigned i = first; run->strict && i < REGISTER_COUNT; i++)
    run->strict->origins.of[i] = saved->of[i];
}

/* ---- coverage.c ---- */

bool coverage_init(struct vm *vm, struct arena *scratch);
void coverage_note_instruction(const graft_bpf_call *run);
void coverage_note_jump(const graft_bpf_call *run);

/* Before each instruction of a module that is_observed. False after a trap. */
static inline bool observe(graft_bpf_call *run, const struct instruction *in) {
  if (run->vm->coverage)
    coverage_note_instruction(run);
  return !run->strict || strict_step(run, in);
}

#endif
