/* Describing a linked graph's constructors, destructors and ifuncs to the runtime. */
#ifndef GRAFT_BACKEND_NATIVE_STARTUP_TABLES_H
#define GRAFT_BACKEND_NATIVE_STARTUP_TABLES_H

#include "graph/graph.h"
#include "runtime/startup.h"

/* False if the graph has nothing to run. */
static inline bool startup_is_needed(const graft_graph *graph) {
  const struct section *sections = graph->sections.items;
  return sections[SECTION_IFUNC_SLOTS].size | sections[SECTION_PREINIT_ARRAY].size |
         sections[SECTION_INIT].size | sections[SECTION_INIT_ARRAY].size |
         sections[SECTION_FINI_ARRAY].size | sections[SECTION_FINI].size;
}

static inline struct table startup_table(const graft_graph *graph, graft_section section) {
  return (struct table){graph->sections.items[section].address,
                        graph->sections.items[section].size};
}

static inline uint64_t startup_function(const graft_graph *graph, graft_section section) {
  return graph->sections.items[section].size ? graph->sections.items[section].address : 0;
}

static inline void startup_describe(struct startup *startup, const graft_graph *graph) {
  *startup = (struct startup){
      .ifunc_slots = startup_table(graph, SECTION_IFUNC_SLOTS),
      .preinit_array = startup_table(graph, SECTION_PREINIT_ARRAY),
      .init_array = startup_table(graph, SECTION_INIT_ARRAY),
      .fini_array = startup_table(graph, SECTION_FINI_ARRAY),
      .init = startup_function(graph, SECTION_INIT),
      .fini = startup_function(graph, SECTION_FINI),
  };
}

#endif
