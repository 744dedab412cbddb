/* Errors that point at a place in the graph. They return false. */
#ifndef GRAFT_GRAPH_DESCRIBE_H
#define GRAFT_GRAPH_DESCRIBE_H

#include "graph/graph.h"

const char *graph_object_name(const graft_graph *graph, graft_object object);

/* The symbol's name or, for an anonymous one, that of its input section. */
const char *graph_symbol_label(const graft_graph *graph, graft_symbol symbol);

/* Appends "app.o: .text+0x1c in 'render'" to the graph's error. It searches every symbol. */
void graph_append_place(graft_graph *graph, graft_block block, uint64_t offset);

/* "app.o: ..." */
PRINTF_LIKE(4)
bool graph_fail_in(graft_graph *graph, graft_error_kind kind, graft_object object,
                   const char *format, ...);

/* "app.o: .text+0x1c in 'render': ..." */
PRINTF_LIKE(5)
bool graph_fail_at(graft_graph *graph, graft_error_kind kind, graft_block block, uint64_t offset,
                   const char *format, ...);

#endif
