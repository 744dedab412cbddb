/* The code that lets a function be replaced while it is in use. */
#ifndef GRAFT_ARCH_X86_64_REDIRECT_H
#define GRAFT_ARCH_X86_64_REDIRECT_H

#include "graph/graph.h"

#include <stdatomic.h>

/* Says who may run new code: one thread, named by its thread pointer, or all. */
struct gate {
  _Atomic uint64_t thread;
  atomic_bool is_open;
};

/* Adds a stub that jumps through a writable slot, which starts out holding `body`. */
graft_symbol x86_add_entry(graft_graph *graph, graft_symbol body, graft_symbol *slot);

/* Adds code that jumps to `body` if `gate` lets the thread through, and else to `old_body`. */
graft_symbol x86_add_selector(graft_graph *graph, graft_symbol gate, graft_symbol body,
                              uint64_t old_body);

#endif
