/* Entering a module's functions in its region's unwind table. */
#include "runtime/memory/region.h"

#include <stdlib.h>

static int compare_entries(const void *left, const void *right) {
  const struct unwind_entry *a = left;
  const struct unwind_entry *b = right;
  return (a->function > b->function) - (a->function < b->function);
}

/* Entries mostly come in order, except for the cold parts of functions. So this moves those that
 * are out of order to `spare`, sorts only them, and merges them back. */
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
static bool add_to_dedicated(struct unwind_table *table, const struct unwind_entry *entries,
                             uint32_t count, graft_error **error) {
  uint64_t farthest = 0;
  for (uint32_t i = 0; i < count; i++)
    farthest = max_u64(farthest, entries[i].fde);
  if (farthest - (uintptr_t)table > INT32_MAX) {
    error_set(error, GRAFT_ERROR_UNSUPPORTED,
              "the link's code passes graft's limit of 2 GiB for code that has unwind tables");
    return error_hint(error, "split it into modules, or check its alignments");
  }
  unwind_table_fill(table, 0, count, entries, count);
  table->count = count;
  return true;
}

bool memory_add_unwind(const struct allocation *allocation, struct unwind_entry *entries,
                       uint32_t count, struct arena *scratch) {
  if (!count)
    return true;
  uint32_t sorted = 1;
  while (sorted < count && entries[sorted - 1].function <= entries[sorted].function)
    sorted++;
  if (sorted < count) {
    struct unwind_entry *spare = arena_alloc(scratch, count * sizeof *spare);
    if (!spare)
      return false;
    sort_entries(entries, spare, count);
  }
  if (allocation->region->kind == REGION_DEDICATED)
    return add_to_dedicated(allocation->region->table, entries, count, scratch->error);
  packed_add_unwind(allocation, entries, count);
  return true;
}
