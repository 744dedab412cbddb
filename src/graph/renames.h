/* Names that readers replace wherever an object leaves them undefined, for graft_link_wrap. */
#ifndef GRAFT_GRAPH_RENAMES_H
#define GRAFT_GRAPH_RENAMES_H

#include "graph/graph.h"

/* Both names are borrowed. The first replacement of a name stays. */
bool graph_add_rename(graft_graph *graph, const char *from, const char *to);

/* The name that a reference to `name` means. Call it only if graph->renames is set. */
struct name graph_rename_reference(const graft_graph *graph, struct name name);

#endif
