/* Putting a link's FDEs in the order of their functions. */
#include "runtime/memory/unwind.h"

#include "runtime/memory/region.h"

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

/* The table comes before the code, and holds 32-bit distances to records that come after it. */
static bool check_distance(graft_graph *graph, const struct allocation *allocation) {
  const struct section *records = &graph->sections.items[SECTION_EH_FRAME];
  if (records->address + records->size - (uintptr_t)allocation->region->table <= INT32_MAX)
    return true;
  error_set(&graph->error, GRAFT_ERROR_UNSUPPORTED,
            "the link's code passes graft's limit of 2 GiB for code that has unwind tables");
  return error_hint(&graph->error, "split it into modules, or check its alignments");
}

bool unwind_register(graft_graph *graph, const struct layout *layout,
                     const struct allocation *allocation) {
  struct unwind_entry *entries = layout->unwind_entries;
  uint32_t count = layout->fde_count;
  if (count && !check_distance(graph, allocation))
    return false;
  uint32_t sorted = 1;
  while (sorted < count && entries[sorted - 1].function <= entries[sorted].function)
    sorted++;
  if (sorted < count) {
    struct unwind_entry *spare = arena_alloc(graph->arena, count * sizeof *spare);
    if (!spare)
      return false;
    sort_entries(entries, spare, count);
  }
  memory_add_unwind(allocation, entries, count);
  return true;
}
