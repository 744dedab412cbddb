#ifndef GRAFT_HOST_UNWIND_H
#define GRAFT_HOST_UNWIND_H

#include "host/memory.h"

/* Makes the fixed-up graph's functions known to unwinders. */
bool unwind_register(graft_graph *graph, const struct layout *layout,
                     const struct allocation *allocation);

#endif
