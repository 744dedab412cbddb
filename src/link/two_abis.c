/* One name can mean two functions: `open` in code built for macOS takes other flags than `open` in
 * code built for this system. If the link defines the name, everyone gets that definition. If not,
 * the global is bound for this system, and the edges of Darwin objects move to a twin of it. */
#include "link/steps.h"

static bool needs_twin(const struct symbol *symbol) {
  return (symbol->flags & (SYMBOL_BOTH_ABIS | GRAFT_SYMBOL_THREAD_LOCAL)) == SYMBOL_BOTH_ABIS;
}

static bool move_edges(graft_graph *graph, const struct block *block, graft_symbol *twins) {
  for (uint32_t i = 0; i < block->edge_count; i++) {
    struct edge *edge = &block_edges(graph, block)[i];
    const struct symbol *symbol = &graph->symbols.items[edge->target];
    if (LIKELY(!needs_twin(symbol)))
      continue;
    graft_symbol *twin = &twins[edge->target];
    if (*twin == GRAFT_NONE)
      *twin = graph_add_local(
          graph, (struct symbol){symbol->name,
                                 .flags = SYMBOL_DARWIN | (symbol->flags & GRAFT_SYMBOL_WEAK)});
    if (*twin == GRAFT_NONE)
      return false;
    edge->target = *twin;
  }
  return true;
}

bool separate_darwin_imports(graft_graph *graph) {
  graft_symbol *twins = arena_array(graph->arena, graph->symbols.count, sizeof *twins, 0xff);
  if (!twins)
    return false;
  graph->has_both_abis = false;
  VECTOR_FOR_EACH (object, &graph->objects) {
    if (object->format != FORMAT_MACHO || !object->wants_darwin_abi)
      continue;
    for (uint32_t i = 0; i < object->block_count; i++)
      if (!move_edges(graph, &graph->blocks.items[object->first_block + i], twins))
        return false;
  }
  return true;
}
