/* The names that outlive a link. Nothing here changes once it is built. */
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

/* One allocation: this header, the entries, the hash slots, the text. */
struct exports {
  size_t bytes;
  uint32_t count;       /* of exported entries, which come first */
  uint32_t total_count; /* with those that only name an address */
  uint32_t mask;
  struct export entries[];
};

/* Collects the graph's exported symbols and, if asked, its other functions. */
struct exports *exports_build(graft_graph *graph, struct heap *heap, bool keep_local_names);
void exports_free(struct exports *exports, struct heap *heap);

const char *export_name(const struct exports *exports, const struct export *entry);
const struct export *exports_find(const struct exports *exports, struct name name);

/* The symbol that covers `address`, or NULL. It searches every entry. */
const struct export *exports_at(const struct exports *exports, uint64_t address);

#endif
