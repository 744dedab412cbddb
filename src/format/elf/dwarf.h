/* Linking the debugging sections of a graph's ELF objects, for a debugger. */
#ifndef GRAFT_FORMAT_ELF_DWARF_H
#define GRAFT_FORMAT_ELF_DWARF_H

#include "graph/graph.h"

struct debug_section {
  const char *name;
  VECTOR(uint8_t) content;
};

struct dwarf {
  VECTOR(struct debug_section) sections;
  /* Fills `plain` from bytes compressed by an ELFCOMPRESS method. Returns NULL, or why it cannot.
   */
  const char *(*decompress)(uint32_t method, struct bytes packed, uint8_t *plain, size_t size);
};

/* Joins the sections of each name, and relocates them for the addresses that the graph was given.
 */
bool dwarf_link(graft_graph *graph, struct dwarf *dwarf);

/* The same for one ELF object. */
bool dwarf_link_object(graft_graph *graph, graft_object index, struct dwarf *dwarf);

#endif
