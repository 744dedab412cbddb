#include "graph/names.h"

/* The slots are open-addressed and at most half full. */
static bool grow_slots(struct name_table *table, struct arena *arena, size_t names) {
  size_t count = 16;
  while (count < 2 * names)
    count *= 2;
  struct name_slot *slots = arena_array(arena, count, sizeof *slots, 0);
  if (!slots)
    return false;
  table->slots = slots;
  table->mask = (uint32_t)(count - 1);
  for (uint32_t i = 0; i < table->entries.count; i++) {
    uint32_t hash = table->entries.items[i].name.hash;
    uint32_t at = hash & table->mask;
    while (slots[at].entry)
      at = (at + 1) & table->mask;
    slots[at] = (struct name_slot){hash, i + 1};
  }
  return true;
}

bool names_reserve(struct name_table *table, struct arena *arena, size_t extra) {
  if (!VECTOR_RESERVE(arena, &table->entries, extra))
    return false;
  size_t names = table->entries.count + extra;
  if (2 * names > (size_t)table->mask + 1 && !grow_slots(table, arena, names))
    return false;
  table->limit = (uint32_t)min_u64(table->entries.capacity, ((size_t)table->mask + 1) / 2);
  return true;
}

uint32_t names_enter(struct name_table *table, struct arena *arena, struct name name) {
  return names_enter_inline(table, arena, name);
}

uint32_t names_find(const struct name_table *table, struct name name) {
  return table->slots ? names_slot(table, name)->entry - 1 : GRAFT_NONE;
}
