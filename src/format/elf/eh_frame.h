/* Unwind records in the graph.
 *
 * A CIE is a block. FDEs that follow each other, share a CIE and cover the same block of code live
 * and die together, so they are one BLOCK_FDE, which that code owns. Its first edge is to the first
 * FDE's function, and the other functions' edges follow in order. Only the first FDE has an edge to
 * the CIE; emitting the block points the others there. */
#ifndef GRAFT_FORMAT_ELF_EH_FRAME_H
#define GRAFT_FORMAT_ELF_EH_FRAME_H

#include "graph/graph.h"

enum {
  FDE_CIE_FIELD = 4, /* the distance back to its CIE, where a CIE has zero */
  FDE_FUNCTION_FIELD = 8
};

/* Replaces an ELF object's .eh_frame by such blocks. */
bool eh_frame_split(graft_graph *graph, graft_block block);

#endif
