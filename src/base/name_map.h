/* A long-lived map from names to nodes that the caller embeds in its own items.
 *
 * It grows by linear hashing: each new bucket takes its nodes from one old bucket. So no insertion
 * pays for rehashing the whole map, which at a million names would hold a lock for 100 ms. */
#ifndef GRAFT_BASE_NAME_MAP_H
#define GRAFT_BASE_NAME_MAP_H

#include "base/heap.h"
#include "base/name.h"

struct name_node {
  struct name_node *next;
  struct name name;
};

/* All zeros is an empty map. */
struct name_map {
  struct name_node ***pages; /* each holds a fixed number of buckets */
  size_t page_capacity;
  size_t mask; /* the least that is all ones and covers every bucket's index */
  size_t bucket_count;
  size_t count;
};

/* Makes room, so that the next `extra` insertions cannot fail. */
bool name_map_reserve(struct name_map *map, struct heap *heap, size_t extra, graft_error **error);

/* The name must not be in the map, and there must be room. */
void name_map_insert(struct name_map *map, struct name_node *node);
void name_map_remove(struct name_map *map, struct name_node *node);
struct name_node *name_map_find(const struct name_map *map, struct name name);

/* Frees the map, and returns its nodes chained through `next`. */
struct name_node *name_map_free(struct name_map *map, struct heap *heap);

#endif
