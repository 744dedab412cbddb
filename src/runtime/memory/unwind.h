#ifndef GRAFT_RUNTIME_MEMORY_UNWIND_H
#define GRAFT_RUNTIME_MEMORY_UNWIND_H

#include "runtime/memory/memory.h"

/* Makes the fixed-up graph's functions known to unwinders. */
bool unwind_register(graft_graph *graph, const struct layout *layout,
                     const struct allocation *allocation);

#endif
