/* What hot reload needs from a processor. feature/reload/program.h tells how a reload works. */
#ifndef GRAFT_GRAPH_ARCH_RELOAD_H
#define GRAFT_GRAPH_ARCH_RELOAD_H

#include "graph/arch.h"

#include <stdatomic.h>

/* Says who may run a reload's new code: one thread, named by its thread pointer, or all. */
struct cutover {
  _Atomic uint64_t thread;
  atomic_bool is_open;
};

/* What an instruction does with the place that it refers to. */
enum operand_use {
  USE_ADDRESS, /* it makes a pointer, which may lie outside the thing that it was derived from */
  USE_ACCESS,  /* it reads or updates the bytes there */
  USE_STORE,   /* it only overwrites them */
  USE_CALL,
  USE_JUMP,
};

/* All but `length` may be left zero, except in direct calls and jumps. */
struct instruction {
  uint8_t length;

  /* If it refers to a place relative to itself: */
  bool is_relative;
  uint8_t use;   /* an operand_use */
  uint8_t field; /* where in the instruction an edge for it starts */
  uint8_t bias;  /* how far that edge's S + A falls short of the place */
  /* The kind of that edge, for when the assembler needed no relocation. GRAFT_EDGE_KEEP_ALIVE if
   * the field is too short to be led elsewhere. */
  uint8_t edge_kind;
  uint8_t access_bytes; /* that it reads at the place, if that is known */
  int64_t distance;     /* from the start of the instruction, if it has no relocation */

  uint64_t immediate; /* a value that it stores or computes with, other than a frame's size */
  bool is_indirect_call;
  bool is_padding; /* such as only an optimiser puts before a loop */
};

struct arch_reload {
  /* Adds code that jumps to `new_code` if the struct cutover lets this thread through, and else to
   * `old_code`, which is an import. It must keep every register that a call passes. */
  graft_symbol (*add_cutover_stub)(graft_graph *graph, graft_symbol cutover, graft_symbol new_code,
                                   graft_symbol old_code);

  /* False if `code` does not start with a whole instruction of a known form. Reload decodes to find
   * the calls within one section, for which the assembler leaves no relocation. */
  bool (*decode)(struct bytes code, struct instruction *instruction);

  struct bytes return_code; /* written over the start of a function to disable it */

  /* For an edge kind of local-dynamic TLS, the kind that replaces it when thread-locals lie in
   * several generations: general-dynamic for ENTRY_TLS_MODULE, and the same field with
   * FORMULA_TP_OFFSET for FORMULA_TLS_OFFSET. GRAFT_EDGE_KEEP_ALIVE if there is none. */
  uint8_t (*replace_local_dynamic)(uint8_t kind);

  /* Optimised code may reach any variable of a section from one address (GCC's .LANCHOR). */
  bool has_section_anchors;

  /* ---- Guesses about compilers' habits. Each may be NULL. ---- */

  /* Whether the function starts as unoptimised ones do. Without this, all code counts as optimised
   * unless its DWARF says that it is not. */
  bool (*has_unoptimised_prologue)(struct bytes code);

  /* These two cut GCC's initialiser of a file's C++ globals into statements. Without them, a new
   * global that needs a constructor is refused if the file has others.
   *
   * The first looks at the code that leads up to a call, and returns the offset of the instruction
   * that loaded a constant address which is now the first argument, or SIZE_MAX. The second makes
   * `code` jump to its own end, and returns false if it is too short. */
  size_t (*find_first_argument)(struct bytes code);
  bool (*write_skip)(uint8_t *code, size_t size);
};

#endif
