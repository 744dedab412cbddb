/* A module's table of exported symbols, which outlives the link. Only exports_at and exports_move
 * change a table once it is built. */
#ifndef GRAFT_SESSION_EXPORTS_H
#define GRAFT_SESSION_EXPORTS_H

#include "graph/graph.h"

struct export {
  uint64_t address; /* of a thread-local, its offset in the module's area */
  uint32_t size;    /* saturated */
  uint32_t name;    /* an offset in the table's text */
  uint32_t hash;
  uint16_t flags; /* the symbol's */
};

struct address_item {
  uint32_t entry;
  uint32_t outer; /* one more than the position of the last earlier item that ends later, or 0 */
};

/* One allocation: this header, the entries, the hash table, the text, and room for the index. */
struct exports {
  size_t bytes;         /* of the allocation */
  uint32_t count;       /* of exported entries, which come first */
  uint32_t total_count; /* including unexported functions, which only exports_at finds */
  uint32_t mask;
  uint32_t indexed_count;          /* zero until the index is sorted */
  struct address_item *by_address; /* NULL if there are too few entries to need an index */
  struct export entries[];
};

/* flags_allow_export and symbol_is_exported alone decide what is exported. The first looks only at
 * a definition's flags. */
static inline bool flags_allow_export(unsigned flags) {
  return (flags & (GRAFT_SYMBOL_GLOBAL | GRAFT_SYMBOL_HIDDEN | SYMBOL_SYNTHETIC)) ==
         GRAFT_SYMBOL_GLOBAL;
}

/* A definition that was overridden by one outside the link is still exported. It has the address of
 * the outside definition, as dlsym would find it. */
static inline bool symbol_is_exported(const graft_graph *graph, const struct symbol *symbol) {
  if (!flags_allow_export(symbol->flags))
    return false;
  if (symbol->kind == GRAFT_SYMBOL_IMPORTED)
    return (symbol->flags & (SYMBOL_ONE_COPY | GRAFT_SYMBOL_THREAD_LOCAL)) == SYMBOL_ONE_COPY;
  return symbol->kind == GRAFT_SYMBOL_ABSOLUTE || is_live_definition(graph, symbol);
}

/* Where a session's tables get their memory. The last one that was freed is kept for the next link:
 * glibc's malloc first merges all the small blocks that the host has freed whenever it handles a
 * large one, and after a compile those are many. */
struct exports_heap {
  struct heap *heap;
  struct exports *_Atomic spare;
};

/* Collects the graph's exported symbols and, if asked, its other functions. */
struct exports *exports_build(graft_graph *graph, struct exports_heap *memory,
                              bool keep_local_names);
void exports_free(struct exports *exports, struct exports_heap *memory);
void exports_free_spare(struct exports_heap *memory);

const char *export_name(const struct exports *exports, const struct export *entry);
const struct export *exports_find(const struct exports *exports, struct name name);

/* Call these two with the session's lock held. exports_at returns the innermost symbol that covers
 * `address`, or NULL. exports_move changes an entry's address. */
const struct export *exports_at(struct exports *exports, uint64_t address);
void exports_move(struct exports *exports, const struct export *entry, uint64_t address);

#endif
