/* A BPF program that has passed the load-time check, and the state of one run: all that an emitter
 * knows of the machine.
 *
 * A module has its own address space. Only the last part is memory. It is one range of the host's,
 * so a single comparison confines an access, with no guard pages and no signal handler.
 *
 *   0             null, and the numbers of helpers, for callx
 *   EXTERN_BASE   the host's functions, and externs that trap when they are used
 *   MAP_BASE      the handles of maps that the host has made
 *   CODE_BASE     instructions
 *   MEMORY_BASE   margin, constants | margin, data, map values | cpu 0 | cpu 1 | ...
 *                                   ^ writable_base            ^ static_end
 *
 * Each run takes a virtual CPU, whose share of memory is a stack and then the run's input, so the
 * end of the input is the end of what that run can reach. Return addresses, saved registers and the
 * structure of maps are all outside, where no program can touch them. */
#ifndef GRAFT_ARCH_BPF_EMIT_PROGRAM_H
#define GRAFT_ARCH_BPF_EMIT_PROGRAM_H

#include "arch/bpf/bpf.h"

enum {
  EXTERN_BASE = 0x100000,
  MAP_BASE = 0x800000,
  CODE_BASE = 0x1000000,
  MEMORY_BASE = 0x10000000,
  MARGIN_BYTES = 128, /* bounds.h tells why */
};

/* What is known of an instruction. */
enum mark {
  MARK_LEADER = 1 << 0,     /* compiled code can be entered here */
  MARK_FUNCTION = 1 << 1,   /* a function starts here */
  MARK_INSIDE = 1 << 2,     /* the second half of a lddw, or padding */
  MARK_INDEXED = 1 << 3,    /* a gotox that takes an index; its immediate picks an index table */
  MARK_LOOP = 1 << 4,       /* a backward jump leads here */
  MARK_LABEL = 1 << 5,      /* its address is taken */
  MARK_STEP_CHECK = 1 << 6, /* under a step budget, compiled code tests the budget here */
};

/* The offset field of a checked call of a helper. Above zero, the helper is bpf_map_lookup_elem,
 * and r1 is likely to be the map of lookups[offset - 1]. */
enum {
  HELPER_PLAIN = 0,
  HELPER_JUMPS = -1, /* it may not go on at the next instruction: leave it to the interpreter */
};

struct bpf_function {
  uint32_t start, end; /* in instructions */
  uint16_t clobbers;   /* a bit for each register that it may change before it returns */
};

/* A jump table in constant memory. An index table has 4-byte distances from a gotox, and an address
 * table has 8-byte code addresses. */
struct jump_table {
  uint32_t address;
  uint32_t count;
};

struct bpf_program {
  const struct instruction *code; /* `count` of them, and then a zero, which traps */
  const uint8_t *marks;           /* mark bits, by instruction */
  uint32_t count;
  uint32_t frame_bytes;
  const uint8_t *memory; /* the host's pointer to MEMORY_BASE */
  uint64_t writable_base, static_end;

  /* In address order. A leader follows each, if only a zero. */
  const struct bpf_function *functions;
  const struct jump_table *index_tables;
  const struct jump_table *address_tables; /* in address order */
  const struct bpf_lookup *lookups;        /* NULL if no call refers to one */
  uint32_t function_count, address_table_count;
  /* By instruction: a bit for each register that a call to that instruction cannot change. Only a
   * function's first instruction has any bits set. */
  const uint16_t *preserved;

  /* The emitter fills this in, for each leader: where its code starts, which is never zero. The
   * other entries stay zero. */
  uint32_t *native_offsets;
  /* NULL without a step budget; see steps.h. It directly follows the count + 1 native offsets. */
  const int32_t *debts;
};

/* Leaving and entering cost more than a short XDP program. So while `packet` is before `last`,
 * `enter` may start the next one's run itself. It must stop instead if the run that has ended has
 * needs_cleanup, an output or a redirect. It does what start_plain_xdp in backend/bpf/run.c does.
 */
struct bpf_batch {
  struct graft_bpf_packet *packet;     /* that is running */
  const struct graft_bpf_packet *last; /* NULL outside a batch */
  uint64_t code;
  uint64_t writable_start; /* of the writable span */
  uint32_t context[4];     /* the fields of a fresh struct xdp_md after data_end */
};

struct bpf_run {
  uint64_t readable_span; /* from the end of the constants' margin to the end of the input */
  uint64_t writable_span; /* from the end of the data's margin to there */
  uintptr_t origin;       /* the host's address for address zero */
  int64_t steps_left;
  int64_t may_gotos_left;
  uint64_t lowest_frame; /* the last value that r10 may have */
  uint64_t native;       /* the address of the compiled code */
  const uint32_t *native_offsets;
  const uint8_t *marks;
  uint64_t cpu;
  uintptr_t emitter[4]; /* the emitter's own; saved and restored around a nested `enter` */

  /* Interprets from `pc` on, with all `registers` and steps_left as compiled code has them. Returns
   * the native address at which to go on with the new values of those, or zero if the run is over
   * and registers[0] is its result. */
  uint64_t (*interpret)(struct bpf_run *run);

  /* Makes the helper call at `pc`, with the same state except r6 to r9, and sets r0. False if the
   * run is over. */
  bool (*call_helper)(struct bpf_run *run);

  uint64_t registers[REGISTER_COUNT];
  uint32_t pc;

  /* Nonzero once a helper or a trap has left something to undo before the next run. */
  uint64_t needs_cleanup;
  int64_t step_budget; /* of each run; zero if there is none */
  struct bpf_batch batch;
};

/* Whether a leader with these marks is likely to be the case of a switch. */
static inline bool is_case(unsigned marks) {
  return (marks & (MARK_LABEL | MARK_FUNCTION)) == MARK_LABEL;
}

static inline uint64_t code_address(uint64_t pc) {
  return CODE_BASE + pc * INSTRUCTION_BYTES;
}

/* The instruction at a code address; far above any count if there is none. */
static inline uint64_t pc_at(uint64_t address) {
  uint64_t offset = address - CODE_BASE;
  return offset >> 3 | offset << 61;
}

static inline bool function_holds(const struct bpf_function *function, uint64_t pc) {
  return pc >= function->start && pc < function->end;
}

#endif
