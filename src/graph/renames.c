#include "graph/renames.h"

struct renames {
  struct name_table from;
  VECTOR(struct name) to; /* by index in `from` */
};

bool graph_add_rename(graft_graph *graph, const char *from, const char *to) {
  if (!graph->renames)
    graph->renames = arena_array(graph->arena, 1, sizeof *graph->renames, 0);
  struct renames *renames = graph->renames;
  uint32_t index = renames ? names_enter(&renames->from, graph->arena, name_of(from)) : GRAFT_NONE;
  if (index == GRAFT_NONE)
    return false;
  return index < renames->to.count || VECTOR_PUSH(graph->arena, &renames->to, name_of(to));
}

struct name graph_rename_reference(const graft_graph *graph, struct name name) {
  uint32_t index = names_find(&graph->renames->from, name);
  return index == GRAFT_NONE ? name : graph->renames->to.items[index];
}
