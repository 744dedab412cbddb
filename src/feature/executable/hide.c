/* An executable that is linked without -rdynamic exports only the names that its shared libraries
 * know. This hides the rest. */
#include "feature/executable/state.h"

#include <graft/symbols.h>

struct sharing {
  graft_graph *graph;
  bool *is_shared; /* for each symbol */
  bool uses_loader;
};

static void note_reference(void *context, const char *name) {
  struct sharing *sharing = context;
  sharing->uses_loader |= loader_call_named(name) != 0;
  graft_symbol symbol = graph_find_global(sharing->graph, name);
  if (symbol != GRAFT_NONE)
    sharing->is_shared[symbol] = true;
}

bool graft_graph_hide_unshared(graft_graph *graph, bool (*keeps)(void *context, const char *symbol),
                               void *context) {
  if (graph->stage != GRAFT_PRE_PRUNE)
    return error_set(&graph->error, GRAFT_ERROR_USAGE, "%s needs to be called at GRAFT_PRE_PRUNE",
                     __func__);
  struct sharing sharing = {graph,
                            .is_shared = arena_array(graph->arena, graph->symbols.count + 1, 1, 0)};
  if (!sharing.is_shared)
    return false;
  preempt_for_each_name(note_reference, &sharing);
  /* A name that a library defines and none refers to matters only to a later lookup. */
  if (sharing.uses_loader || graph_find_global(graph, "dlopen") != GRAFT_NONE ||
      graph_find_global(graph, "dlsym") != GRAFT_NONE)
    preempt_for_each_definition(note_reference, &sharing);
  VECTOR_FOR_EACH (entry, &graph->names.entries) {
    if (entry->symbol == GRAFT_NONE || sharing.is_shared[entry->symbol])
      continue;
    struct symbol *symbol = &graph->symbols.items[entry->symbol];
    bool is_defined =
        symbol->kind != GRAFT_SYMBOL_UNDEFINED && symbol->kind != GRAFT_SYMBOL_IMPORTED;
    /* Only a library has any use for a version. */
    bool has_version = graph->has_versions && strchr(symbol->name, '@');
    if (is_defined && !has_version && !(keeps && keeps(context, symbol->name)))
      symbol->flags |= GRAFT_SYMBOL_HIDDEN;
  }
  return !graph->error;
}
