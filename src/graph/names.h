/* Every name that a link looks up, with all that is known by that name. */
#ifndef GRAFT_GRAPH_NAMES_H
#define GRAFT_GRAPH_NAMES_H

#include "base/arena.h"
#include "base/name.h"

#include <graft/graph.h>

/* A field is GRAFT_NONE until it has a value. */
struct name_entry {
  struct name name;
  graft_symbol symbol;   /* the global */
  graft_object object;   /* that defines the global or, until one does, first needed it */
  uint32_t lazy_symbol;  /* the archive index entry that would define it; see link/search.c */
  graft_object group;    /* that won the COMDAT group */
  graft_section section; /* of that name */
};

struct name_slot {
  uint32_t hash;
  uint32_t entry; /* its index plus one, or zero in an empty slot */
};

struct name_table {
  VECTOR(struct name_entry) entries;
  struct name_slot *slots;
  uint32_t mask;
  uint32_t limit; /* on the count of entries, until the table grows */
};

bool names_reserve(struct name_table *table, struct arena *arena, size_t extra);

/* The index of the name's entry, which is made if it is new. GRAFT_NONE on failure. */
uint32_t names_enter(struct name_table *table, struct arena *arena, struct name name);

PREFETCHER names_prefetch(const struct name_table *table, struct name name) {
  __builtin_prefetch(&table->slots[name.hash & table->mask]);
}

/* For prefetching: the name's entry if that is in the first slot tried, and otherwise some other
 * entry. The table must not be empty. */
static inline const struct name_entry *names_guess(const struct name_table *table,
                                                   struct name name) {
  uint32_t entry = table->slots[name.hash & table->mask].entry;
  return &table->entries.items[entry - (entry != 0)];
}

/* The second miss of a look-up, once names_guess's entry is in the cache. */
PREFETCHER names_prefetch_text(const struct name_table *table, struct name name) {
  const struct name *known = &names_guess(table, name)->name;
  if (table->entries.count && known->hash == name.hash) {
    size_t size = name.length + CACHE_LINE_BYTES - 1;
    prefetch_start((struct bytes){(const uint8_t *)known->text, size});
    prefetch_start((struct bytes){(const uint8_t *)name.text, size});
  }
}

enum {
  NAMES_AHEAD = 24
};

/* For a loop over names: fetches the slot of one that is NAMES_AHEAD away, the entry of a nearer
 * one, and the text of the nearest. */
PREFETCHER names_prefetch_stages(const struct name_table *table, struct name far,
                                 struct name middle, struct name near) {
  names_prefetch(table, far);
  __builtin_prefetch(names_guess(table, middle));
  names_prefetch_text(table, near);
}

/* The slot that holds the name, or the empty one where it belongs. */
static inline struct name_slot *names_slot(const struct name_table *table, struct name name) {
  for (uint32_t at = name.hash;; at++) {
    struct name_slot *slot = &table->slots[at & table->mask];
    if (!slot->entry ||
        (slot->hash == name.hash && name_equals(table->entries.items[slot->entry - 1].name, name)))
      return slot;
  }
}

/* names_enter, for a reader's loop. */
static inline uint32_t names_enter_inline(struct name_table *table, struct arena *arena,
                                          struct name name) {
  if (UNLIKELY(table->entries.count == table->limit) && !names_reserve(table, arena, 1))
    return GRAFT_NONE;
  struct name_slot *slot = names_slot(table, name);
  if (!slot->entry) {
    table->entries.items[table->entries.count++] =
        (struct name_entry){name, GRAFT_NONE, GRAFT_NONE, GRAFT_NONE, GRAFT_NONE, GRAFT_NONE};
    *slot = (struct name_slot){name.hash, table->entries.count};
  }
  return slot->entry - 1;
}

uint32_t names_find(const struct name_table *table, struct name name);

/* A global's name that was looked up ahead of its object's turn; see link/parallel/read_ahead.c. */
struct found_name {
  uint32_t entry; /* GRAFT_NONE if the table did not have it then */
  uint32_t hash;
  uint32_t length : 31;
  uint32_t is_wanted : 1; /* the object leaves it undefined, and not weakly */
};

#define LONGEST_FOUND_NAME INT32_MAX

static inline struct name found_name_of(struct found_name found, const char *text) {
  return (struct name){text, found.length, found.hash};
}

/* As names_enter. */
static inline uint32_t names_enter_found(struct name_table *table, struct arena *arena,
                                         struct found_name found, const char *text) {
  return found.entry != GRAFT_NONE ? found.entry
                                   : names_enter(table, arena, found_name_of(found, text));
}

#endif
