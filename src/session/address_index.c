/* Finding the export that covers an address, in logarithmic time.
 *
 * Most modules are never asked, so a link only leaves room for the index, and the first search
 * sorts it in place. That takes no memory, which matters to a crash handler that names frames. */
#include "session/exports.h"

static uint64_t end_of(const struct export *entry) {
  return entry->address + max_u64(entry->size, 1);
}

static bool covers(const struct export *entry, uint64_t address) {
  return address - entry->address < max_u64(entry->size, 1);
}

static bool has_address(const struct export *entry) {
  return !(entry->flags & GRAFT_SYMBOL_THREAD_LOCAL);
}

/* A search goes backwards. So of two at one address, the one that is earlier in the table, where
 * exports come before local names, must sort later. */
static bool sorts_before(const struct exports *exports, uint32_t a, uint32_t b) {
  uint64_t left = exports->entries[a].address;
  uint64_t right = exports->entries[b].address;
  return left != right ? left < right : a > b;
}

static void sift_down(const struct exports *exports, struct address_item *items, size_t at,
                      size_t count) {
  struct address_item moving = items[at];
  for (size_t child; (child = 2 * at + 1) < count; at = child) {
    if (child + 1 < count && sorts_before(exports, items[child].entry, items[child + 1].entry))
      child++;
    if (!sorts_before(exports, moving.entry, items[child].entry))
      break;
    items[at] = items[child];
  }
  items[at] = moving;
}

/* qsort may call malloc. */
static void heap_sort(const struct exports *exports, struct address_item *items, size_t count) {
  for (size_t i = count / 2; i > 0; i--)
    sift_down(exports, items, i - 1, count);
  while (count > 1) {
    struct address_item last = items[--count];
    items[count] = items[0];
    items[0] = last;
    sift_down(exports, items, 0, count);
  }
}

static void build_index(struct exports *exports) {
  struct address_item *items = exports->by_address;
  uint32_t count = 0;
  for (uint32_t i = 0; i < exports->total_count; i++)
    if (has_address(&exports->entries[i]))
      items[count++].entry = i;
  heap_sort(exports, items, count);
  for (uint32_t i = 0; i < count; i++) {
    uint64_t end = end_of(&exports->entries[items[i].entry]);
    uint32_t outer = i;
    while (outer && end_of(&exports->entries[items[outer - 1].entry]) <= end)
      outer = items[outer - 1].outer;
    items[i].outer = outer;
  }
  exports->indexed_count = count;
}

static const struct export *search_all(const struct exports *exports, uint64_t address) {
  const struct export *best = NULL;
  for (uint32_t i = 0; i < exports->total_count; i++) {
    const struct export *entry = &exports->entries[i];
    if (has_address(entry) && covers(entry, address) && (!best || entry->address > best->address))
      best = entry;
  }
  return best;
}

/* Of aliases, the first in the table names the address. */
static const struct export *search_index(const struct exports *exports, uint64_t address) {
  const struct address_item *items = exports->by_address;
  uint32_t low = 0;
  for (uint32_t high = exports->indexed_count; low < high;) {
    uint32_t middle = low + (high - low) / 2;
    if (exports->entries[items[middle].entry].address <= address)
      low = middle + 1;
    else
      high = middle;
  }
  for (; low; low = items[low - 1].outer)
    if (covers(&exports->entries[items[low - 1].entry], address))
      return &exports->entries[items[low - 1].entry];
  return NULL;
}

const struct export *exports_at(struct exports *exports, uint64_t address) {
  if (!exports->by_address)
    return search_all(exports, address);
  if (!exports->indexed_count)
    build_index(exports);
  return search_index(exports, address);
}

void exports_move(struct exports *exports, const struct export *entry, uint64_t address) {
  if (entry->address == address)
    return;
  exports->entries[entry - exports->entries].address = address;
  exports->indexed_count = 0;
}
