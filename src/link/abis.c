/* One name can mean two functions: `open` in code that was built for another system takes other
 * flags than `open` in code built for this one. If the link defines the name, everyone gets that
 * definition. If not, the global is bound under the host's ABI, and the edges from objects of each
 * other ABI move to a local copy of the symbol, which is bound under theirs.
 *
 * A few of the compiler's helpers are called differently as well. Foreign code gets a copy of those
 * even if the link defines them, unless the definition is in its own format. */
#include "link/steps.h"

static bool needs_copy(const graft_graph *graph, const struct block *user,
                       const struct symbol *symbol) {
  if (UNLIKELY(symbol->flags & SYMBOL_OWN_CONVENTION) && symbol->kind == GRAFT_SYMBOL_DEFINED) {
    graft_object owner = graph->blocks.items[symbol->place].object;
    return owner != GRAFT_NONE &&
           graph->objects.items[owner].format != graph->objects.items[user->object].format;
  }
  return (symbol->flags & (SYMBOL_MANY_ABIS | GRAFT_SYMBOL_THREAD_LOCAL)) == SYMBOL_MANY_ABIS;
}

static bool move_edges(graft_graph *graph, const struct block *block, unsigned abi,
                       graft_symbol *copies) {
  for (uint32_t i = 0; i < block->edge_count; i++) {
    struct edge *edge = &block_edges(graph, block)[i];
    const struct symbol *symbol = &graph->symbols.items[edge->target];
    if (LIKELY(!needs_copy(graph, block, symbol)))
      continue;
    graft_symbol *copy = &copies[edge->target];
    uint16_t flags = abi << SYMBOL_ABI_SHIFT | (symbol->flags & GRAFT_SYMBOL_WEAK);
    if (*copy == GRAFT_NONE)
      *copy = graph_add_local(graph, (struct symbol){symbol->name, .flags = flags});
    if (*copy == GRAFT_NONE)
      return false;
    edge->target = *copy;
  }
  return true;
}

static bool separate_abi(graft_graph *graph, unsigned abi) {
  graft_symbol *copies = arena_array(graph->arena, graph->symbols.count, sizeof *copies, 0xff);
  if (!copies)
    return false;
  VECTOR_FOR_EACH (object, &graph->objects)
    for (uint32_t i = 0; object->abi == abi && i < object->block_count; i++)
      if (!move_edges(graph, &graph->blocks.items[object->first_block + i], abi, copies))
        return false;
  return true;
}

bool separate_foreign_imports(graft_graph *graph) {
  graph->has_many_abis = false;
  for (unsigned abi = ABI_HOST + 1; abi < ABI_COUNT; abi++)
    if (graph->foreign_abis & 1U << abi && !separate_abi(graph, abi))
      return false;
  return true;
}
