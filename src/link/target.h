/* Where a link's output goes: this process, the BPF machine, or a flat image. The linker knows
 * target addresses as numbers only, and writes through separate working memory. */
#ifndef GRAFT_LINK_TARGET_H
#define GRAFT_LINK_TARGET_H

#include "graph/arch.h"

/* A symbol to look up outside the link. The lookup sets the fields from `found` on. */
struct import {
  struct name name;
  graft_symbol symbol;
  uint16_t flags;        /* the symbol's */
  bool is_defined;       /* the link has a definition, which one outside would override */
  bool is_retry;         /* looked up before: only a fallback opened since can help */
  bool needs_static_tls; /* a thread-local that some edge wants at a fixed offset */
  uint64_t common_size;  /* its size, if the link's definition is a common symbol */

  bool found;
  uint64_t address; /* of a thread-local, its offset in `tls` */
  struct tls_area tls;
  /* From 1 to 6: calls go through code that puts the address of the module's __dso_handle in
   * that argument. Zero for none. */
  uint8_t handle_argument;
  bool is_handle_private; /* the function never passes that address on to the C library */
};

struct layout {
  struct segment segments[PROTECTION_COUNT];
  bool puts_stubs_last; /* see struct target */
  bool is_done;         /* lay_out has run, so another run must first clear the sizes */
  uint64_t far_size;    /* of .lbss, which ends the data and need not lie within reach */
  uint32_t fde_count;
  bool has_emitted_thread_data;
  struct unwind_entry *unwind_entries; /* one for each FDE, once the blocks are fixed up */
  const struct lowering *lowering;
  struct tls_runtime tls_runtime; /* set by the target */
};

/* A call that fails sets graph->error. The pipeline never frees what these calls allocate: the
 * backend that owns the target does. */
struct target {
  void *context; /* the first argument of the calls below */

  /* Looks up one symbol outside the link. If there is none, it returns true with `found` unset. */
  bool (*import)(void *context, graft_graph *graph, struct import *import);

  /* May be NULL. Called after lowering, to add code that the GOT's entries need. */
  bool (*add_runtime)(void *context, graft_graph *graph);

  /* Gives each of layout->segments an address, and working memory in which to write it. */
  bool (*allocate)(void *context, graft_graph *graph, struct layout *layout);

  /* May be NULL. Called if the link has thread-locals, to allocate their area and set
   * graph->own_tls. Their initial image is fixed up before the call, because the C library may copy
   * the image when it allocates the area. The other blocks are fixed up after the call. */
  bool (*place_thread_data)(void *context, graft_graph *graph);

  /* May be NULL. See struct lowering. */
  bool (*describe_import)(graft_graph *graph, graft_symbol symbol,
                          struct import_description *description);

  bool puts_stubs_last;  /* after .text, so that the code starts with the inputs' own */
  uint64_t handle_value; /* what __dso_handle holds */
};

#endif
