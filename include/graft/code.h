/* For code generators that build graphs by hand: describing a function's frame to unwinders, and
 * changing code after it is linked.
 *
 * A host that writes DWARF itself can add its records as a block of the section ".eh_frame"
 * instead. Each FDE needs an edge to its function. Its CIE is earlier in the same block, or is the
 * target of a GRAFT_EDGE_BACK_DELTA32 in its CIE field. */
#ifndef GRAFT_CODE_H
#define GRAFT_CODE_H

#include <graft/graph.h>

#ifdef __cplusplus
extern "C" {
#endif

/* This struct will not grow. */
typedef struct graft_saved_register {
  uint32_t number; /* DWARF's for the processor: on x86-64 rbx is 3, and on AArch64 xN is N */
  uint32_t offset; /* in bytes below the caller's stack pointer; a multiple of 8 */
} graft_saved_register;

enum graft_frame_flag {
  /* The function starts with `push %rbp; mov %rsp, %rbp`, or on AArch64 with
   * `stp x29, x30, [sp, #-16]!; mov x29, sp`, and leaves that register alone until it returns. */
  GRAFT_FRAME_POINTER = 1 << 0,
  /* `personality` and `lsda` are set, because the function has landing pads. */
  GRAFT_FRAME_PERSONALITY = 1 << 1,
};

/* A frame as it is between the prologue and the epilogue. That is exact at every call, which is all
 * that exceptions need. All zeros describe a function that never moves the stack pointer. */
typedef struct graft_frame {
  size_t size;
  uint64_t flags;           /* graft_frame_flag bits */
  uint64_t prologue_length; /* in bytes; before that, the frame counts as not yet made */
  uint64_t stack_bytes;     /* without a frame pointer: how far the prologue moves the stack */

  /* The callee-saved registers that the prologue stores, other than those of GRAFT_FRAME_POINTER.
   * At most 24. */
  const graft_saved_register *saved;
  size_t saved_count;

  graft_symbol personality;
  graft_symbol lsda;
} graft_frame;

/* Adds an unwind record for `function`, a symbol in code that has a length. Exceptions, backtraces
 * and debuggers then pass through it. Call it by GRAFT_POST_PRUNE. It fails as the calls of
 * <graft/graph.h> do. */
GRAFT_API bool graft_graph_add_frame(graft_graph *graph, graft_symbol function,
                                     const graft_frame *frame);

/* Overwrites code or constants of a native module. No page is ever writable and executable at once,
 * and a forked process keeps its own bytes. Other threads may be running the code: a change within
 * one aligned 8-byte word is atomic, and all run the new code once the call returns. Any thread. */
GRAFT_API bool graft_patch(graft_module *module, const void *address, const void *bytes,
                           size_t size, graft_error **error);

#ifdef __cplusplus
}
#endif

#endif
