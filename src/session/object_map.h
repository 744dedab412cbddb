/* Which input object each part of a module's code came from, for graft_symbolize. */
#ifndef GRAFT_SESSION_OBJECT_MAP_H
#define GRAFT_SESSION_OBJECT_MAP_H

#include "graph/graph.h"

struct object_map *object_map_build(graft_graph *graph, struct heap *heap);

/* These accept NULL. The first returns NULL if no object's code is at `address`. */
const char *object_map_find(const struct object_map *map, uint64_t address);
void object_map_free(struct object_map *map, struct heap *heap);

#endif
