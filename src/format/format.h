/* From an object's bytes to the graph, whatever its format. */
#ifndef GRAFT_FORMAT_FORMAT_H
#define GRAFT_FORMAT_FORMAT_H

#include "graph/graph.h"

/* For messages about an object whose processor this build does not link. */
struct processor_name {
  const char *name;
  uint16_t elf_machine;
  uint32_t macho_cpu_type; /* zero if it has none */
};

/* Ends with a NULL name. Defined in src/arch. */
extern const struct processor_name processor_names[];

/* Adds the object to graph->objects and reads it. */
bool format_read_object(graft_graph *graph, struct object object);

/* Makes equal string literals one, among the ELF objects that were not pulled from an archive. Call
 * it after reading, and before any pass. */
bool format_merge_strings(graft_graph *graph);

bool format_is_shared_library(struct bytes bytes);

#endif
