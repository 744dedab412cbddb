/* Entering a module's functions in its region's unwind table. */
#include "base/radix_sort.h"
#include "runtime/memory/region.h"

/* Returns the entries' indices in order of address, each in the low half of a key. Code that spans
 * more than the high half can hold is refused later. */
static uint64_t *sorted_keys(const struct unwind_entry *entries, uint32_t count,
                             struct arena *scratch) {
  uint64_t *keys = arena_alloc(scratch, count * sizeof *keys);
  if (!keys)
    return NULL;
  uint64_t lowest = UINT64_MAX;
  for (uint32_t i = 0; i < count; i++)
    lowest = min_u64(lowest, entries[i].function);
  for (uint32_t i = 0; i < count; i++)
    keys[i] = (entries[i].function - lowest) << 32 | i;
  return radix_sort(scratch, keys, count, 32) ? keys : NULL;
}

/* Entries mostly come in order, except for cold parts and inline functions. So this moves those
 * that are out of order to `spare`, sorts only them, and merges them back. The first `kept` are
 * known to be in order, and `kept` is at least 1. */
__attribute__((noinline)) static bool sort_entries(struct unwind_entry *entries, uint32_t count,
                                                   uint32_t kept, struct arena *scratch) {
  struct unwind_entry *spare = arena_alloc(scratch, count * sizeof *spare);
  if (!spare)
    return false;
  uint32_t strays = 0;
  struct unwind_entry *top = entries + kept; /* the end of the entries that stay in order */
  uint64_t last = top[-1].function;
  for (const struct unwind_entry *next = top; next < entries + count; next++) {
    if (UNLIKELY(next->function < last)) {
      spare[strays++] = *--top;
      last = top > entries ? top[-1].function : 0;
      if (next->function < last) {
        spare[strays++] = *next;
        continue;
      }
    }
    last = next->function;
    *top++ = *next;
  }
  kept = count - strays;
  const uint64_t *keys = sorted_keys(spare, strays, scratch);
  while (keys && strays) {
    struct unwind_entry stray = spare[(uint32_t)keys[--strays]];
    const struct unwind_entry *from = entries + kept;
    struct unwind_entry *to = entries + kept + strays + 1;
    while (from > entries && from[-1].function > stray.function)
      *--to = *--from;
    to[-1] = stray;
    kept = (uint32_t)(from - entries);
  }
  return keys != NULL;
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
  if (sorted < count && !sort_entries(entries, count, sorted, scratch))
    return false;
  if (allocation->region->kind == REGION_DEDICATED)
    return add_to_dedicated(allocation->region->table, entries, count, scratch->error);
  packed_add_unwind(allocation, entries, count);
  return true;
}
