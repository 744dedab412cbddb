/* A function whose address stays while its body changes. The address is a stub that jumps through
 * a slot in the module's data. A slot that has no body yet leads to host_lazy_entry, which saves
 * the argument registers and asks the slot where to go. */
#ifndef GRAFT_FEATURE_LAZY_SLOT_H
#define GRAFT_FEATURE_LAZY_SLOT_H

#include "graph/graph.h"
#include "os/host.h"

struct slot {
  struct lazy_slot lazy;
  /* Returns where the call goes. It runs with errno saved and cancellation off. */
  uint64_t (*find_body)(struct slot *slot);
};

/* Sets up a slot that has no body. */
void slot_init(struct slot *slot, uint64_t (*find_body)(struct slot *slot));

/* Zero stands for no body. */
uint64_t slot_body(const struct slot *slot);
void slot_set_body(struct slot *slot, uint64_t body);

/* Adds a copy of `size` bytes to the graph's data. Returns a symbol at its start. */
graft_symbol slots_add(graft_graph *graph, const void *slots, size_t size);

/* Adds the stub for the slot at `offset` in that copy, as a function with those
 * graft_symbol_flag bits. `name` is borrowed, and may be NULL for a local. */
graft_symbol slot_add_stub(graft_graph *graph, graft_symbol slots, size_t offset, const char *name,
                           uint16_t flags);

#endif
