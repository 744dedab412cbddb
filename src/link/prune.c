/* Dead stripping. A block is live if it is a root, if a live edge leads to it, if its owner is
 * live, or if a live edge leads to a boundary of its section, as __start_X and __stop_X do. */
#include "link/steps.h"

struct marker {
  graft_graph *graph;
  graft_block *pending; /* live, but their edges are not followed yet */
  uint32_t pending_count;
  /* Lists of blocks, linked through `next`. first_owned[b] lists those that are live if block b is.
   * first_in_section[s] lists the blocks of section s that have no owner, which are live if a
   * boundary symbol of s is used. */
  graft_block *first_owned;
  graft_block *first_in_section;
  graft_block *next;
};

static void mark_block(struct marker *marker, graft_block index) {
  struct block *block = &marker->graph->blocks.items[index];
  if (block->flags & BLOCK_DEAD) {
    block->flags &= ~BLOCK_DEAD;
    marker->pending[marker->pending_count++] = index;
  }
}

static void mark_list(struct marker *marker, graft_block *first) {
  for (; *first != GRAFT_NONE; *first = marker->next[*first])
    mark_block(marker, *first);
}

static void mark_symbol(struct marker *marker, const struct symbol *symbol) {
  if (symbol->kind == GRAFT_SYMBOL_DEFINED)
    mark_block(marker, symbol->place);
  else if (symbol->kind == GRAFT_SYMBOL_BOUNDARY && symbol->place >= STANDARD_SECTION_COUNT)
    mark_list(marker, &marker->first_in_section[symbol->place]);
}

static void mark_roots(struct marker *marker, bool from_roots) {
  graft_graph *graph = marker->graph;
  for (graft_block i = 0; i < graph->blocks.count; i++) {
    struct block *block = &graph->blocks.items[i];
    bool is_owned = block->owner != GRAFT_NONE;
    graft_block *first =
        is_owned ? &marker->first_owned[block->owner] : &marker->first_in_section[block->section];
    marker->next[i] = *first;
    *first = i;
    block->flags |= BLOCK_DEAD;
    if ((block->flags & BLOCK_RETAINED) ||
        (!from_roots && !is_owned && !(block->flags & BLOCK_DISCARDABLE)))
      mark_block(marker, i);
  }
  VECTOR_FOR_EACH (symbol, &graph->symbols)
    if (symbol->flags & GRAFT_SYMBOL_ROOT)
      mark_symbol(marker, symbol);
}

__attribute__((noinline)) static bool mark_live_blocks(graft_graph *graph, bool from_roots) {
  size_t count = graph->blocks.count;
  graft_block *lists =
      arena_array(graph->arena, 3 * count + graph->sections.count, sizeof(graft_block), 0xff);
  if (!lists)
    return false;
  struct marker marker = {graph, .pending = lists, .first_owned = lists + count,
                          .next = lists + 2 * count, .first_in_section = lists + 3 * count};
  graph->has_dead_blocks = true;
  mark_roots(&marker, from_roots);
  while (marker.pending_count) {
    graft_block index = marker.pending[--marker.pending_count];
    const struct block *block = &graph->blocks.items[index];
    mark_list(&marker, &marker.first_owned[index]);
    for (uint32_t i = 0; i < block->edge_count; i++)
      mark_symbol(&marker, &graph->symbols.items[block_edges(graph, block)[i].target]);
  }
  return true;
}

bool prune(graft_graph *graph, bool from_roots) {
  return (LIKELY(!from_roots) && LIKELY(!graph->has_discardable_blocks)) ||
         (convert_raw_relocations(graph) && mark_live_blocks(graph, from_roots));
}
