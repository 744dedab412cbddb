/* How readers append to the graph. Each call checks for room, so a reader's guess at its sizes
 * affects only its speed. The calls are inline because readers make one for each record of a file;
 * other code uses graph_add_block and its kin, which do the same.
 *
 * A failure sets the graph's error, and returns NULL, GRAFT_NONE or false. */
#ifndef GRAFT_GRAPH_BUILDER_H
#define GRAFT_GRAPH_BUILDER_H

#include "graph/graph.h"

/* Appends `count` blocks for the caller to fill in, and returns the first. */
static inline struct block *builder_add_blocks(graft_graph *graph, uint32_t count) {
  if (!VECTOR_RESERVE(graph->arena, &graph->blocks, count))
    return NULL;
  struct block *first = graph->blocks.items + graph->blocks.count;
  graph->blocks.count += count;
  return first;
}

/* Adds a symbol that no name leads to. */
static inline graft_symbol builder_add_local(graft_graph *graph, struct symbol symbol) {
  if (UNLIKELY(graph->symbols.count == graph->symbols.capacity) && !graph_reserve_symbols(graph, 1))
    return GRAFT_NONE;
  graph->symbols.items[graph->symbols.count] = symbol;
  return graph->symbols.count++;
}

/* Room to write up to `count` symbols in one go. They are not in the graph until
 * builder_commit_locals or builder_commit_global, and nothing else may add a symbol before that. */
static inline struct symbol *builder_symbol_room(graft_graph *graph, uint32_t count) {
  if (UNLIKELY(graph->symbols.capacity - graph->symbols.count < count) &&
      !graph_reserve_symbols(graph, count))
    return NULL;
  return graph->symbols.items + graph->symbols.count;
}

static inline void builder_commit_locals(graft_graph *graph, uint32_t count) {
  graph->symbols.count += count;
}

/* Merges a global into the link, as graph_merge_global describes. The caller has built it, with its
 * name and GRAFT_SYMBOL_GLOBAL, in builder_symbol_room: most are new, and can then stay there.
 * `index` is what names_enter returned for its name. */
__attribute__((always_inline)) static inline graft_symbol
builder_commit_global(graft_graph *graph, uint32_t index, const struct symbol *symbol,
                      graft_object object) {
  if (UNLIKELY(index == GRAFT_NONE))
    return GRAFT_NONE;
  struct name_entry *entry = &graph->names.entries.items[index];
  /* The fast path: a new name that no archive need be searched for has nothing to merge with. */
  if (GRAFT_FAST_PATHS && entry->symbol == GRAFT_NONE && !symbol_is_wanted(symbol)) {
    entry->object = object;
    return entry->symbol = graph->symbols.count++;
  }
  return graph_merge_global(graph, index, *symbol, object);
}

/* ---- Edges. The caller has checked that each one's field lies in the block. ---- */

/* Whether the block's edges can grow where they are, at the end of the array. */
static inline bool builder_edges_are_last(const graft_graph *graph, const struct block *block) {
  return !(block->flags & BLOCK_HAS_EDGE_ROOM) &&
         (block->edge_count == 0 || block->first_edge + block->edge_count == graph->edges.count);
}

/* Room to write up to `count` edges in one go, for a block whose edges are last. They are not in
 * the graph until builder_commit_edges, and nothing else may add an edge before that. */
static inline struct edge *builder_edge_room(graft_graph *graph, size_t count) {
  return VECTOR_RESERVE(graph->arena, &graph->edges, count)
             ? graph->edges.items + graph->edges.count
             : NULL;
}

static inline void builder_commit_edges(graft_graph *graph, struct block *block, uint32_t count) {
  block->first_edge = graph->edges.count - block->edge_count;
  block->edge_count += count;
  graph->edges.count += count;
}

#endif
