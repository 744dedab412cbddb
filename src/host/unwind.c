/* Collecting a link's FDEs in the order of their functions. */
#include "host/unwind.h"

#include "graph/describe.h"

#include <stdlib.h>

static int compare_entries(const void *left, const void *right) {
  const struct unwind_entry *a = left;
  const struct unwind_entry *b = right;
  return (a->function > b->function) - (a->function < b->function);
}

/* Records mostly come in order, and cold parts of functions are the strays. So this sets the strays
 * aside in `spare`, sorts only those, and merges them back. */
static void sort_entries(struct unwind_entry *entries, struct unwind_entry *spare, uint32_t count) {
  uint32_t kept = 0;
  uint32_t strays = 0;
  for (uint32_t i = 0; i < count; i++) {
    if (kept && entries[i].function < entries[kept - 1].function) {
      spare[strays++] = entries[--kept];
      spare[strays++] = entries[i];
    } else {
      entries[kept++] = entries[i];
    }
  }
  qsort(spare, strays, sizeof *spare, compare_entries);
  while (strays) {
    bool kept_is_last = kept && entries[kept - 1].function > spare[strays - 1].function;
    entries[--count] = kept_is_last ? entries[--kept] : spare[--strays];
  }
}

bool unwind_register(graft_graph *graph, const struct layout *layout,
                     const struct allocation *allocation) {
  const struct segment *code = &layout->segments[GRAFT_CODE];
  struct unwind_entry *entries = arena_alloc(graph->arena, 2 * sizeof *entries * layout->fde_count);
  if (!entries)
    return false;
  uint32_t count = 0;
  bool is_sorted = true;
  for (graft_block i = 0; count < layout->fde_count; i++) {
    const struct block *block = &graph->blocks.items[i];
    if ((block->flags & (BLOCK_FDE | BLOCK_DEAD)) != BLOCK_FDE)
      continue;
    const struct edge *edge = block_edges(graph, block);
    uint64_t function = graph->addresses[edge->target] + (uint64_t)edge->addend;
    if (function - code->address >= code->size)
      return graph_fail_at(graph, GRAFT_ERROR_MALFORMED, i, 0,
                           "the unwind record is for something that is not the link's code");
    is_sorted &= !count || entries[count - 1].function <= function;
    entries[count++] = (struct unwind_entry){function, block->address};
  }
  if (!is_sorted)
    sort_entries(entries, entries + count, count);
  memory_add_unwind(allocation, entries, count);
  return true;
}
