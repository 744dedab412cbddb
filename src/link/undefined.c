/* Reporting every missing symbol at once, each with who needs it. */
#include "format/format.h"
#include "graph/describe.h"
#include "link/steps.h"

/* Finding the function around a place searches all symbols. So only the first PLACES_SHOWN missing
 * symbols get a place, and the rest only the name of an object that needs them. */
enum {
  PLACES_SHOWN = 50,
  SYMBOLS_SHOWN = 1000
};

struct need {
  struct edge_ref first;
  uint32_t edges;
};

static bool is_missing_root(const struct symbol *symbol) {
  return (symbol->flags & GRAFT_SYMBOL_ROOT) && symbol_is_wanted(symbol);
}

static bool fail_dropped_target(graft_graph *graph, struct edge_ref ref) {
  const struct edge *edge = edge_at(graph, ref);
  bool was_pruned = graph->symbols.items[edge->target].kind == GRAFT_SYMBOL_DEFINED;
  graph_fail_at(graph, GRAFT_ERROR_UNDEFINED, ref.block, edge->offset, "refers to '%s', which %s",
                graph_symbol_label(graph, edge->target),
                was_pruned ? "was pruned" : "is in a section that is discarded or not loaded");
  return error_hint(&graph->error,
                    was_pruned
                        ? "mark it live before pruning"
                        : "refer to code in a COMDAT group by a global name, from outside it");
}

static bool collect_needs(graft_graph *graph, struct need *needs) {
  for (graft_block index = 0; index < graph->blocks.count; index++) {
    const struct block *block = &graph->blocks.items[index];
    for (uint32_t i = 0; i < block->edge_count && !(block->flags & BLOCK_DEAD); i++) {
      graft_symbol target = block_edges(graph, block)[i].target;
      const struct symbol *symbol = &graph->symbols.items[target];
      if (is_usable_target(graph, symbol))
        continue;
      if (symbol->kind == GRAFT_SYMBOL_DEFINED || (symbol->flags & SYMBOL_DISCARDED))
        return fail_dropped_target(graph, (struct edge_ref){index, i});
      if (!needs[target].edges++)
        needs[target].first = (struct edge_ref){index, i};
    }
  }
  return true;
}

static void append_need(graft_graph *graph, const struct need *need, bool with_place) {
  if (!need->edges) {
    error_append(&graph->error, "the link, as its entry or a root");
    return;
  }
  if (with_place)
    graph_append_place(graph, need->first.block, edge_at(graph, need->first)->offset);
  else
    error_append(&graph->error, "%s",
                 graph_object_name(graph, graph->blocks.items[need->first.block].object));
  if (need->edges > 1)
    error_append(&graph->error, " and %u more place%s", need->edges - 1,
                 need->edges > 2 ? "s" : "");
}

/* For each symbol, or NULL on failure. */
static struct need *find_needs(graft_graph *graph) {
  struct need *needs = arena_array(graph->arena, graph->symbols.count, sizeof *needs, 0);
  return needs && convert_raw_relocations(graph) && collect_needs(graph, needs) ? needs : NULL;
}

/* `needs` covers the first `count` symbols. */
static bool report(graft_graph *graph, const struct need *needs, uint32_t count) {
  uint32_t total = 0;
  for (graft_symbol i = 0; i < count; i++)
    total += needs[i].edges || is_missing_root(&graph->symbols.items[i]);
  error_set(&graph->error, GRAFT_ERROR_UNDEFINED, "%u undefined symbol%s:", total,
            total == 1 ? "" : "s");

  unsigned foreign_abi = ABI_HOST;
  for (uint32_t i = 0, shown = 0; i < count && shown < SYMBOLS_SHOWN; i++) {
    const struct symbol *symbol = &graph->symbols.items[i];
    if (!needs[i].edges && !is_missing_root(symbol))
      continue;
    foreign_abi = foreign_abi ? foreign_abi : abi_of_flags(symbol->flags);
    error_hint(&graph->error, "'%s', needed by ", symbol->name);
    append_need(graph, &needs[i], shown++ < PLACES_SHOWN);
  }
  if (total > SYMBOLS_SHOWN)
    error_hint(&graph->error, "and %u more", total - SYMBOLS_SHOWN);
  error_hint(&graph->error, "add the object or library that defines %s",
             total == 1 ? "it" : "them");
  if (foreign_abi)
    error_hint(&graph->error, "%s", format_abi_hint(foreign_abi));
  return false;
}

bool check_for_undefined(struct link *link) {
  bool is_missing = link->lowering.has_bad_target;
  VECTOR_FOR_EACH (symbol, &link->unresolved)
    is_missing |= is_missing_root(&link->graph.symbols.items[*symbol]);
  if (LIKELY(!is_missing))
    return true;
  const struct need *needs = find_needs(&link->graph);
  return needs && report(&link->graph, needs, link->graph.symbols.count);
}

/* Lowering will lead the edges to GOT slots and stubs, so this notes who needs what beforehand. */
bool link_leave_unbound(struct link *link) {
  graft_graph *graph = &link->graph;
  VECTOR_FOR_EACH (entry, &graph->names.entries) {
    if (entry->symbol == GRAFT_NONE)
      continue;
    struct symbol *symbol = &graph->symbols.items[entry->symbol];
    if (symbol->kind == GRAFT_SYMBOL_IMPORTED && symbol->value == UNBOUND_ADDRESS)
      symbol->kind = GRAFT_SYMBOL_UNDEFINED;
    if (symbol->kind == GRAFT_SYMBOL_UNDEFINED &&
        !VECTOR_PUSH(graph->arena, &link->unbound, entry->symbol))
      return false;
  }
  if (link->unbound.count && !(link->needs_of_unbound = find_needs(graph)))
    return false;
  VECTOR_FOR_EACH (symbol, &link->unbound)
    if (!link_bind(link, &(struct import){.symbol = *symbol, .address = UNBOUND_ADDRESS}))
      return false;
  return true;
}

bool link_check_unbound(struct link *link) {
  graft_graph *graph = &link->graph;
  uint32_t count = 0;
  VECTOR_FOR_EACH (index, &link->unbound) {
    struct symbol *symbol = &graph->symbols.items[*index];
    if (symbol->value != UNBOUND_ADDRESS) {
      link->needs_of_unbound[*index].edges = 0;
      continue;
    }
    symbol->kind = GRAFT_SYMBOL_UNDEFINED;
    symbol->value = graph->addresses[*index] = 0;
    if (link->needs_of_unbound[*index].edges || is_missing_root(symbol))
      count = (uint32_t)max_u64(count, *index + 1);
  }
  return !count || report(graph, link->needs_of_unbound, count);
}
