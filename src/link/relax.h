/* Relaxation: once addresses are known, a reference whose real target is in range bypasses the GOT
 * slot or stub that was made for it. The slot or stub stays, unused, so nothing moves.
 *
 * A processor calls find_shortcuts, and then instantiates relax_edges with its own `bypass`. */
#ifndef GRAFT_LINK_RELAX_H
#define GRAFT_LINK_RELAX_H

#include "link/fixup.h"

/* Where a GOT slot or a stub leads. */
struct shortcut {
  uint32_t entry; /* ENTRY_GOT_SLOT, ENTRY_STUB, or ENTRY_NONE if it cannot be bypassed */
  graft_symbol target;
  int64_t addend; /* for an edge that goes straight there; it includes the arch's pc_addend */
  uint64_t value; /* the target's address plus that addend */
};

/* Returns an array with a shortcut for each symbol from lowering->first_entry on, or NULL on
 * failure. */
struct shortcut *find_shortcuts(graft_graph *graph, const struct lowering *lowering);

/* Makes the edge go straight to the shortcut's target, as an edge of that kind. */
static inline void take_shortcut(struct edge *edge, unsigned kind,
                                 const struct shortcut *shortcut) {
  *edge = (struct edge){edge->offset, kind, shortcut->target, shortcut->addend};
}

/* The edges to relax are scattered through the edge array, and no earlier step has read their
 * instructions. Both would miss the cache, so they are prefetched. */
PREFETCHER prefetch_later_edges(const struct block *blocks, const struct edge *edges,
                                const struct edge_ref *ref, const struct edge_ref *end,
                                unsigned load_kind) {
  enum {
    AHEAD = 16
  };
  if (end - ref <= 2 * AHEAD)
    return;
  __builtin_prefetch(&edges[blocks[ref[2 * AHEAD].block].first_edge + ref[2 * AHEAD].index]);
  const struct block *block = &blocks[ref[AHEAD].block];
  const struct edge *edge = &edges[block->first_edge + ref[AHEAD].index];
  if (edge->kind == load_kind)
    __builtin_prefetch(block->content + edge->offset);
}

/* `bypass` calls take_shortcut and returns true if the edge's instruction can refer to the target
 * directly, and the target is in range. It reads the instruction's bytes for an edge of
 * `load_kind`, so those are prefetched. */
TEMPLATE void relax_edges(graft_graph *graph, struct lowering *lowering,
                          const struct shortcut *shortcuts, unsigned load_kind,
                          bool (*bypass)(const struct block *block, struct edge *edge,
                                         const struct shortcut *shortcut)) {
  const struct block *blocks = graph->blocks.items;
  struct edge *edges = graph->edges.items;
  graft_symbol first_entry = lowering->first_entry;
  uint32_t entry_count = graph->symbols.count - first_entry;
  uint32_t relaxed = 0;
  uint32_t loads = 0;
  VECTOR_FOR_EACH (ref, &lowering->relaxable) {
    prefetch_later_edges(blocks, edges, ref, ref_end, load_kind);
    const struct block *block = &blocks[ref->block];
    struct edge *edge = &edges[block->first_edge + ref->index];
    uint32_t entry = edge->target - first_entry; /* a pass may have retargeted the edge */
    if (entry >= entry_count || !bypass(block, edge, &shortcuts[entry]))
      continue;
    relaxed++;
    loads += shortcuts[entry].entry == ENTRY_GOT_SLOT;
  }
  lowering->relaxed_loads = loads;
  lowering->bypassed_stubs = relaxed - loads;
}

/* parallel/relax.c. Shares an instance of relax_edges between the link's threads. Its `bypass` must
 * change no other edge than its own. */
typedef void relax_loop(graft_graph *graph, struct lowering *lowering,
                        const struct shortcut *shortcuts);
void relax_in_parallel(graft_graph *graph, struct lowering *lowering,
                       const struct shortcut *shortcuts, relax_loop *relax);

#endif
