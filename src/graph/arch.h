/* What the linker needs from a processor. */
#ifndef GRAFT_GRAPH_ARCH_H
#define GRAFT_GRAPH_ARCH_H

#include "graph/graph.h"

enum edge_trait {
  EDGE_REQUEST = 1 << 0,    /* lowering replaces it, so it has no fixup */
  EDGE_TLS = 1 << 1,        /* its target is a thread-local */
  EDGE_STATIC_TLS = 1 << 2, /* and one at a fixed offset from the thread pointer */
  EDGE_ANY_TARGET = 1 << 3, /* it does not care whether its target is a thread-local */
};

struct edge_kind {
  const char *name;       /* NULL if the processor has no such kind */
  const char *relocation; /* the ELF name, for messages */
  uint8_t width;          /* of the field, in bytes */
  uint8_t bytes_before;   /* that the fixup also reads or writes */
  uint8_t traits;         /* edge_trait bits */
};

enum {
  EDGE_KIND_COUNT = 128
};

/* An edge's place: edges move when their block gains one, but keep their order. */
struct edge_ref {
  graft_block block;
  uint32_t index;
};

/* The addresses [lowest, highest) within which a module must lie for its short references to
 * reach, and the edges that set those bounds. */
struct reach {
  uint64_t lowest, highest;
  struct edge_ref lowest_edge, highest_edge;
};

/* Imports that a module linked as the executable has taken over, because it could reach them from
 * no place: data was given a block to be copied into, and a function a stub to be its address. */
struct preempted_import {
  graft_symbol symbol; /* now defined in the link */
  uint64_t original;   /* its address outside */
};

/* What lowering is told, and what it learns for the later steps. */
struct lowering {
  /* Set if imports may be adopted. Gives an import's size and flags, or fails the link. */
  bool (*describe_import)(graft_graph *graph, graft_symbol symbol, uint64_t *size,
                          bool *is_function, bool *is_constant);

  bool has_bad_target; /* a live edge leads to an undefined, discarded or pruned symbol */
  bool needs_static_tls;
  bool prefers_static_tls;
  struct reach reach;
  VECTOR(struct edge_ref) relaxable;
  graft_symbol first_entry; /* the symbols of slots and stubs start here */
  VECTOR(struct preempted_import) preempted;
  uint32_t got_slots, stubs, relaxed_loads, bypassed_stubs;
};

struct arch {
  const char *name;
  graft_machine machine;
  const struct edge_kind *edge_kinds; /* EDGE_KIND_COUNT of them */

  /* May be NULL. Defines `symbol` as a thunk that puts the address of `value` in the numbered
   * argument, from 1 to 6, and jumps to `function`. */
  bool (*bind_argument)(graft_graph *graph, graft_symbol symbol, uint64_t function,
                        unsigned argument, graft_symbol value);

  /* Visits every live edge once: makes the GOT and stubs, and fills in `lowering`. */
  bool (*lower)(graft_graph *graph, struct lowering *lowering);

  /* Bypasses the slots and stubs whose targets turned out to be in range. May be NULL. */
  bool (*relax)(graft_graph *graph, struct lowering *lowering);

  /* Applies a block's edges to the copy of its content at `memory`. */
  bool (*fix_up)(graft_graph *graph, graft_block block, uint8_t *memory,
                 const struct tls_runtime *tls);
};

extern const struct arch arch_x86_64;

/* Decides the link's processor, or fails if an earlier input decided on another. */
bool arch_select(graft_graph *graph, const struct arch *arch, graft_object object);

static inline struct edge *edge_at(const graft_graph *graph, struct edge_ref ref) {
  return block_edges(graph, &graph->blocks.items[ref.block]) + ref.index;
}

/* The edge's kind as its object's format calls it, for messages. */
const char *edge_label(const graft_graph *graph, struct edge_ref ref);

/* Fails the link because the edge cannot reach its target, which is `how_far` ("43.1 TB away"). */
bool fail_out_of_reach(graft_graph *graph, struct edge_ref ref, const char *how_far);
bool fail_at_distance(graft_graph *graph, struct edge_ref ref, uint64_t distance);

/* Whether the edge's field, and the bytes before it that its kind touches, lie in the block. */
static inline bool edge_fits(const struct edge_kind *kind, uint64_t offset, uint64_t block_size) {
  return offset >= kind->bytes_before && range_fits(offset, kind->width, block_size);
}

/* Whether a live edge may lead to this symbol. If not, set lowering->has_bad_target. */
static inline bool is_usable_target(const graft_graph *graph, const struct symbol *symbol) {
  if (symbol->kind == GRAFT_SYMBOL_DEFINED)
    return !(graph->blocks.items[symbol->place].flags & BLOCK_DEAD);
  return symbol->kind != GRAFT_SYMBOL_UNDEFINED || (symbol->flags & GRAFT_SYMBOL_WEAK);
}

#endif
