/* Mach-O x86-64 objects, and the universal files that may wrap them. */
#ifndef GRAFT_FORMAT_MACHO_MACHO_H
#define GRAFT_FORMAT_MACHO_MACHO_H

#include "graph/graph.h"

/* Whether the bytes start like a Mach-O file of any width or byte order. */
bool macho_has_magic(struct bytes bytes);

bool macho_read(graft_graph *graph, graft_object object);

/* The graph's name for a Mach-O global: its C name, or, if it has no leading underscore and so no
 * C name, one that no C name can equal. NULL on failure. */
const char *macho_global_name(struct arena *arena, const char *name);

/* Narrows a universal file to its x86-64 slice, and leaves any other file as it is. */
bool macho_select_slice(graft_graph *graph, const char *name, struct bytes *bytes);

#endif
