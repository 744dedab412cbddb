/* What a processor supplies so that BPF is compiled on it. A host with no emitter interprets.
 *
 * An emitter compiles only what happens when all goes well. When a check fails, its code stores the
 * registers and calls run->interpret, which either traps or carries on to a later leader. So a
 * check may be stricter than the rule, any instruction but a local call or an exit may be left to
 * the interpreter, and the two engines cannot disagree about an error.
 *
 * The reasoning that is the same for every processor is in this folder:
 *
 *   bounds.h     which loads and stores need a check, and what it compares
 *   steps.h      where a step budget is charged and tested
 *   liveness.h   whether a register's value is needed again (optional)
 *   dispatch.h   clang's jump through a table, as one operation (optional)
 *   lookup.h     map lookups with no call (optional)
 *
 * A local call keeps r6 to r10 and its return address on the host's stack, lowers r10 by
 * frame_bytes, and leaves r1 to r5 zero. If r10 is already run->lowest_frame, it is left to the
 * interpreter, which traps. A helper call changes only r0. */
#ifndef GRAFT_ARCH_BPF_EMIT_EMITTER_H
#define GRAFT_ARCH_BPF_EMIT_EMITTER_H

#include "arch/bpf/emit/program.h"

/* Compiled code that has no address yet. */
struct bpf_translation {
  size_t size, alignment;
  void *state; /* the emitter's own */
};

enum {
  SHORTEST_QUICK_FRAME = 46,
  LONGEST_QUICK_FRAME = 256,
};

typedef uint64_t packet_entry(struct bpf_run *run, const void *data, size_t size, uint64_t context);

struct bpf_emitter {
  /* Also fills in program->native_offsets. Fails with the arena's error. */
  bool (*translate)(const struct bpf_program *program, struct arena *scratch,
                    struct bpf_translation *translation);

  /* Writes translation->size bytes to `memory`, as code that will run at `address`. */
  void (*write)(const struct bpf_program *program, const struct bpf_translation *translation,
                uint64_t address, uint8_t *memory);

  /* Sets run->emitter, once for each virtual CPU. */
  void (*prepare)(struct bpf_run *run);

  /* Runs the function whose native address is `code`, with `arguments` in r1 to r5, `frame` in r10
   * and zero in the rest, and returns r0. A helper may call it again, for a callback. */
  uint64_t (*enter)(struct bpf_run *run, uint64_t code, const uint64_t arguments[5],
                    uint64_t frame);

  /* Optional. Runs run->batch.code on an XDP packet, which it lays out as struct bpf_batch says.
   * `size` is from SHORTEST_QUICK_FRAME to LONGEST_QUICK_FRAME. */
  packet_entry *enter_with_packet;

  bool corrects_out_of_line; /* the step counter, where steps.h allows it */
};

/* The emitter for the processor that graft runs on, or NULL. src/registry.c defines it. */
extern const struct bpf_emitter *const host_bpf_emitter;

#endif
