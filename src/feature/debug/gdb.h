/* Telling GDB about linked code, through its JIT interface. Safe from any thread. */
#ifndef GRAFT_FEATURE_DEBUG_GDB_H
#define GRAFT_FEATURE_DEBUG_GDB_H

#include "graph/graph.h"

struct gdb_entry;

/* Registers one symbol file for the whole of a link whose memory is sealed. */
struct gdb_entry *gdb_register(graft_graph *graph, struct heap *heap);

/* Accepts NULL. */
void gdb_unregister(struct gdb_entry *entry, struct heap *heap);

#endif
