#ifndef GRAFT_BACKEND_NATIVE_SEARCH_ORDER_H
#define GRAFT_BACKEND_NATIVE_SEARCH_ORDER_H

#include "session/session.h"

/* The native target's `import`. The context is the graft_link. */
bool native_import(void *context, graft_graph *graph, struct import *import);

#endif
