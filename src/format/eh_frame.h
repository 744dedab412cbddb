#ifndef GRAFT_FORMAT_EH_FRAME_H
#define GRAFT_FORMAT_EH_FRAME_H

#include "graph/graph.h"

/* Splits a block of unwind records, whose pointers are already edges, into a block for each. An FDE
 * is owned by the function that it covers. The block itself is left empty. */
bool eh_frame_split(graft_graph *graph, graft_block block);

#endif
