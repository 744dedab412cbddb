/* Which loads and stores need a bounds check. The sandbox rests on this file and bounds.c.
 *
 * A check is one unsigned 64-bit comparison of where an access ends:
 *
 *   register + check.displacement < (check.is_write ? run->writable_span : run->readable_span)
 *
 * Both spans start MARGIN_BYTES into their range of memory. So passing proves that all the
 * MARGIN_BYTES before that end are in range: a window of offsets from the register. One check
 * therefore tests the furthest end that the next few instructions will need, and later accesses in
 * its window need none. A window follows copies of its register and additions of constants. r10 and
 * the addresses of globals have windows from the start, and so has the result of a lookup in a
 * known map, once it has been compared with null.
 *
 * No window but r10's outlasts a leader, since code can be entered there with any values, or a call
 * that may shorten the input. A copy of some instructions has no leaders. The analysis reads the
 * BPF instructions itself, backwards from each access, so it does not depend on how an emitter
 * fuses them. */
#ifndef GRAFT_ARCH_BPF_EMIT_BOUNDS_H
#define GRAFT_ARCH_BPF_EMIT_BOUNDS_H

#include "arch/bpf/emit/program.h"

enum rights {
  NO_WINDOW,
  READABLE,
  WRITABLE, /* and readable */
};

/* The offsets [low, high) from a register. */
struct window {
  int32_t low, high;
  enum rights rights;
};

struct bounds {
  const struct bpf_program *program;
  uint32_t leader; /* the last one, or the start of a copy */
  bool is_copy;

  /* By register: its window before the instruction of its last access, and the pc of that plus one.
   */
  struct window windows[REGISTER_COUNT];
  uint32_t after_access[REGISTER_COUNT];
};

/* The memory that an instruction uses. */
struct access {
  unsigned base; /* a register */
  int32_t offset;
  int32_t size; /* at most MARGIN_BYTES */
  enum rights rights;
};

struct bounds_check {
  int32_t displacement;
  bool is_needed, is_write;
};

void bounds_init(struct bounds *bounds, const struct bpf_program *program);

/* Call it at every leader, before bounds_check_for on the instructions from there on. */
static inline void bounds_enter_block(struct bounds *bounds, uint32_t pc) {
  bounds->leader = pc;
}

/* For an emitter that goes on from `pc`, which is a goto or else `target` itself, with a copy of
 * the instructions at `target`. Nothing else can enter that, so the windows last, through its
 * leaders too. It must have no call and no skip, and bounds_init must follow it. */
void bounds_start_copy(struct bounds *bounds, uint32_t pc, uint32_t target);

/* Whether the instructions before `pc` prove that the register's value is below `limit`. A switch
 * has tested its index, so the jump through its table need not. */
bool bounds_is_below(const struct bounds *bounds, uint32_t pc, unsigned reg, uint32_t limit);

/* Whether these bytes from r10 are in its window. */
static inline bool bounds_is_in_frame(const struct bpf_program *program, int64_t offset,
                                      uint32_t size) {
  return offset >= -(int64_t)program->frame_bytes && offset + size <= 0;
}

/* The check that must pass before the instruction at `pc` makes this access. Call it in the order
 * of the instructions, and emit every check that is needed, since later results rely on it. */
struct bounds_check bounds_check_for(struct bounds *bounds, uint32_t pc, struct access access);

#endif
