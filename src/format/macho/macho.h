/* Superseded by link/slices.h. */
#ifndef GRAFT_FORMAT_MACHO_MACHO_H
#define GRAFT_FORMAT_MACHO_MACHO_H

#include "format/format.h"

static inline bool macho_select_slice(graft_graph *graph, const char *name, struct bytes *bytes) {
  const struct object_format *format = format_of_universal(*bytes);
  return !format || format->select_slice(graph, name, graph->arch, bytes);
}

#endif
