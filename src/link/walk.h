/* Lowering: the one walk over every live edge before addresses are known.
 *
 * It retargets each edge that needs a GOT slot or a stub, and makes that entry if it is new. It
 * also notes what the later steps need: which edges may be relaxed, where the module can be placed,
 * and whether its thread-locals must be static. A processor instantiates lower_edges with its own
 * constant struct arch, so that the compiler can specialise the fast path. */
#ifndef GRAFT_LINK_WALK_H
#define GRAFT_LINK_WALK_H

#include "link/lower.h"

struct walk {
  struct entries entries;
  const struct edge_kind *kinds;
  enum entry_kind branch_entry; /* the kind of stub that a direct call or jump gets */
  /* For each symbol, EDGE_PLAIN if it is in a live block and is not thread-local, or else zero. */
  const uint8_t *plain_symbols;
  VECTOR(struct edge_ref) short_edges; /* that lead outside the link */
  atomic_bool has_fragments[SECTION_FINI + 1];
};

/* lower.c */
bool start_walk(struct walk *walk, graft_graph *graph, struct lowering *lowering);
bool lower_edge(struct walk *walk, struct edge_ref ref);
bool finish_walk(struct walk *walk);

/* Whether a kind is one of the processor's usual requests for a GOT slot. */
typedef bool (*load_test)(unsigned kind);

/* parallel/walk.c. Lowers the first `block_count` blocks, or only the first *done of them. */
bool walk_in_parallel(struct walk *walk, load_test is_load, uint32_t block_count,
                      graft_block *done);

/* Whether the edge is a plain call or load, which needs only its target's stub or GOT slot. */
TEMPLATE bool is_usual_request(const struct arch *arch, load_test is_load, const struct walk *walk,
                               const struct block *block, const struct edge *edge) {
  if (edge->addend != arch->pc_addend)
    return false;
  if (edge->kind != arch->branch_kind)
    return is_load(edge->kind);
  return walk->branch_entry == ENTRY_CALLABLE_STUB ||
         arch->is_branch(walk->entries.graph, block, edge);
}

/* The fast path for such an edge. It returns false, with nothing changed, unless the stub or slot
 * was made for an earlier one. */
TEMPLATE bool reuse_entry(const struct arch *arch, const struct walk *walk, struct edge *edge) {
  const graft_symbol *made =
      walk->entries.made[edge->kind == arch->branch_kind ? walk->branch_entry : ENTRY_GOT_SLOT];
  if (!made || made[edge->target] == GRAFT_NONE)
    return false;
  edge->kind = arch->edge_kinds[edge->kind].becomes;
  edge->target = made[edge->target];
  return true;
}

/* Lowers the edge at `ref`, by the fast path if it can. `is_usual` is is_usual_request's answer.
 * Adding a GOT slot or a stub may reallocate the arrays of blocks and edges. */
TEMPLATE bool lower_or_reuse(const struct arch *arch, struct walk *walk, struct edge *edge,
                             struct edge_ref ref, bool is_usual) {
  if (!is_usual || !reuse_entry(arch, walk, edge))
    return lower_edge(walk, ref);
  return !(arch->edge_kinds[edge->kind].traits & EDGE_RELAXABLE) ||
         VECTOR_PUSH(walk->entries.graph->arena, &walk->entries.lowering->relaxable, ref);
}

/* An edge needs no lowering if its kind has EDGE_PLAIN and its target is marked in `plain_symbols`.
 * Returns 1 or 0, with no branch. */
TEMPLATE uint64_t is_plain_edge(const struct arch *arch, const uint8_t *plain_symbols,
                                const struct edge *edge) {
  _Static_assert(EDGE_PLAIN == 1, "the result is one bit");
  return (uint8_t)(plain_symbols[edge->target] & arch->edge_kinds[edge->kind].traits);
}

/* The fast path for nearly every edge. Returns the first edge that may need lowering, or `end`. */
TEMPLATE struct edge *skip_plain_edges(const struct arch *arch, const uint8_t *plain_symbols,
                                       struct edge *edge, const struct edge *end,
                                       size_t prefetch_distance) {
  for (; edge < end; edge++) {
    prefetch_at(edge, prefetch_distance);
    if (UNLIKELY(!is_plain_edge(arch, plain_symbols, edge)))
      break;
  }
  return edge;
}

TEMPLATE bool lower_block(const struct arch *arch, load_test is_load, struct walk *walk,
                          graft_block index) {
  graft_graph *graph = walk->entries.graph;
  const struct block *block = &graph->blocks.items[index];
  struct edge *first = block_edges(graph, block);
  struct edge *end = first + block->edge_count;
  for (struct edge *edge = first;; edge++) {
    if (GRAFT_FAST_PATHS)
      edge = skip_plain_edges(arch, walk->plain_symbols, edge, end, graph->prefetch_distance);
    if (edge == end)
      return true;
    struct edge_ref ref = {index, (uint32_t)(edge - first)};
    bool is_usual = GRAFT_FAST_PATHS && is_usual_request(arch, is_load, walk, block, edge);
    if (!lower_or_reuse(arch, walk, edge, ref, is_usual))
      return false;
    block = &graph->blocks.items[index];
    first = block_edges(graph, block);
    end = first + block->edge_count;
    edge = first + ref.index;
  }
}

/* As lower_block, for a long block. Leaving the loop for each edge that needs lowering would be
 * mispredicted, so this marks those edges first, a batch at a time, with no branch. */
TEMPLATE bool lower_block_in_batches(const struct arch *arch, load_test is_load, struct walk *walk,
                                     graft_block index) {
  enum {
    BATCH = 64,
    EDGES_IN_LINE = CACHE_LINE_BYTES / sizeof(struct edge),
  };
  graft_graph *graph = walk->entries.graph;
  const uint8_t *plain_symbols = walk->plain_symbols;
  const struct block *block = &graph->blocks.items[index];
  struct edge *edges = block_edges(graph, block);
  for (size_t first = 0; first < block->edge_count; first += BATCH) {
    size_t size = min_u64(block->edge_count - first, BATCH);
    uint64_t plain = UINT64_MAX; /* bit i is cleared if edges[first + i] needs lowering */
    const struct edge *next = edges + first + size;
    for (size_t odd = size % EDGES_IN_LINE; odd; odd--)
      plain = 2 * plain + is_plain_edge(arch, plain_symbols, --next);
    for (; next > edges + first; next -= EDGES_IN_LINE) {
      prefetch_ahead(next);
#pragma GCC unroll 4
      for (size_t i = 1; i <= EDGES_IN_LINE; i++)
        plain = 2 * plain + is_plain_edge(arch, plain_symbols, next - i);
    }
    for (uint64_t marked = ~plain; marked; marked &= marked - 1) {
      struct edge_ref ref = {index, (uint32_t)first + (uint32_t)__builtin_ctzll(marked)};
      struct edge *edge = &edges[ref.index];
      if (!lower_or_reuse(arch, walk, edge, ref,
                          is_usual_request(arch, is_load, walk, block, edge)))
        return false;
      block = &graph->blocks.items[index];
      edges = block_edges(graph, block);
    }
  }
  return true;
}

TEMPLATE bool lower_edges(const struct arch *arch, load_test is_load, graft_graph *graph,
                          struct lowering *lowering) {
  enum {
    FEWEST_BATCHED = 64
  };
  struct walk walk;
  uint32_t block_count = graph->blocks.count;
  if (!start_walk(&walk, graph, lowering))
    return false;
  graft_block i = 0;
  if (GRAFT_FAST_PATHS && UNLIKELY(graph->workers) &&
      !walk_in_parallel(&walk, is_load, block_count, &i))
    return false;
  for (; i < block_count; i++) {
    const struct block *block = &graph->blocks.items[i];
    graph_prefetch_ahead(graph, block);
    if (block->flags & BLOCK_DEAD)
      continue;
    if (UNLIKELY(block->section <= SECTION_FINI))
      walk.has_fragments[block->section] = true;
    if (GRAFT_FAST_PATHS && UNLIKELY(block->edge_count >= FEWEST_BATCHED)
            ? !lower_block_in_batches(arch, is_load, &walk, i)
            : !lower_block(arch, is_load, &walk, i))
      return false;
  }
  return finish_walk(&walk);
}

#endif
