/* Binding the symbols that the link's own objects leave undefined. */
#include "base/parallel.h"
#include "link/lower.h"
#include "link/steps.h"

struct round {
  struct link *link;
  /* For each symbol, whether an edge wants it at a fixed offset from the thread pointer. NULL until
   * a thread-local is met. */
  atomic_bool *static_tls_needs;
};

static void note_static_tls_needs(void *context, struct portion blocks) {
  const struct round *round = context;
  const graft_graph *graph = &round->link->graph;
  const struct edge_kind *kinds = graph->arch->edge_kinds;
  for (graft_block i = blocks.first; i < blocks.end; i++) {
    const struct block *block = &graph->blocks.items[i];
    if (block->object != GRAFT_NONE && graph->objects.items[block->object].lacks_static_tls)
      continue;
    const struct edge *edge = block_edges(graph, block);
    for (const struct edge *end = edge + block->edge_count; edge < end; edge++) {
      prefetch_ahead(edge);
      if (UNLIKELY(kinds[edge->kind].traits & EDGE_STATIC_TLS))
        atomic_store_explicit(&round->static_tls_needs[edge->target], true, memory_order_relaxed);
    }
  }
}

__attribute__((noinline)) static bool find_static_tls_needs(struct round *round) {
  const graft_graph *graph = &round->link->graph;
  round->static_tls_needs = arena_array(graph->arena, graph->symbols.count, sizeof(atomic_bool), 0);
  if (round->static_tls_needs)
    parallel_for(graph->workers, graph->blocks.count, LIGHT_ITEMS_PER_PORTION,
                 note_static_tls_needs, round);
  return round->static_tls_needs != NULL;
}

bool link_bind(struct link *link, const struct import *import) {
  graft_graph *graph = &link->graph;
  if (UNLIKELY(import->handle_argument)) {
    graft_symbol handle = define_dso_handle(link, !import->is_handle_private);
    return handle != GRAFT_NONE && define_argument_binder(graph, import->symbol, import->address,
                                                          import->handle_argument, handle);
  }
  struct symbol *symbol = &graph->symbols.items[import->symbol];
  symbol->kind = GRAFT_SYMBOL_IMPORTED;
  symbol->value = import->address;
  symbol->place = graph->tls_areas.count;
  return LIKELY(!(symbol->flags & GRAFT_SYMBOL_THREAD_LOCAL)) ||
         VECTOR_PUSH(graph->arena, &graph->tls_areas, import->tls);
}

static bool look_up_outside(struct round *round, graft_symbol index, bool is_retry) {
  struct link *link = round->link;
  const struct symbol *symbol = &link->graph.symbols.items[index];
  struct import import = {
      .name = name_of_inline(symbol->name),
      .symbol = index,
      .flags = symbol->flags,
      .is_defined = symbol->kind != GRAFT_SYMBOL_UNDEFINED,
      .common_size = UNLIKELY(symbol->kind == SYMBOL_COMMON) ? symbol->size : 0,
      .is_retry = is_retry,
  };
  if (UNLIKELY(symbol->flags & GRAFT_SYMBOL_THREAD_LOCAL)) {
    if (!round->static_tls_needs && !find_static_tls_needs(round))
      return false;
    import.needs_static_tls = round->static_tls_needs[index];
  }
  return LIKELY(link->target->import(link->target->context, &link->graph, &import)) &&
         (UNLIKELY(!import.found) || link_bind(link, &import));
}

static bool is_undefined(const struct link *link, graft_symbol symbol) {
  return link->graph.symbols.items[symbol].kind == GRAFT_SYMBOL_UNDEFINED;
}

static bool resolve_external(struct round *round, graft_symbol symbol) {
  struct link *link = round->link;
  if (UNLIKELY(!define_if_synthetic(link, symbol, false)) ||
      (is_undefined(link, symbol) && UNLIKELY(!look_up_outside(round, symbol, false))) ||
      (UNLIKELY(is_undefined(link, symbol)) && !define_if_synthetic(link, symbol, true)))
    return false;
  return LIKELY(!is_undefined(link, symbol)) ||
         VECTOR_PUSH(link->graph.arena, &link->unresolved, symbol);
}

/* A definition outside the link overrides only a definition that has one of these flags.
 * may_give_way checks the other conditions. */
static unsigned yielding_flags(const struct link *link) {
  return SYMBOL_ONE_COPY | (link->flags & GRAFT_LINK_SHARE_WEAK ? GRAFT_SYMBOL_GLOBAL : 0);
}

static bool may_give_way(const struct symbol *symbol) {
  if (symbol->flags & (GRAFT_SYMBOL_HIDDEN | SYMBOL_SYNTHETIC))
    return false;
  if (symbol->kind == SYMBOL_COMMON)
    return true;
  return symbol->kind == GRAFT_SYMBOL_DEFINED &&
         (symbol->flags & (SYMBOL_ONE_COPY | GRAFT_SYMBOL_WEAK));
}

/* Looks outside the link for a definition that overrides the link's own. If there is one, the
 * symbol becomes an import. It is marked SYMBOL_ONE_COPY so that the module still exports it. */
static bool look_for_other_definition(struct round *round, graft_symbol index) {
  graft_graph *graph = &round->link->graph;
  if (!may_give_way(&graph->symbols.items[index]))
    return true;
  if (!look_up_outside(round, index, false))
    return false;
  if (graph->symbols.items[index].kind == GRAFT_SYMBOL_IMPORTED)
    graph->symbols.items[index].flags |= SYMBOL_ONE_COPY;
  return true;
}

/* An archive member that was read for a fallback or a pass may define a symbol that has already
 * been resolved. That new definition may itself be overridden from outside the link. */
__attribute__((noinline)) static bool revisit_for_new_members(struct round *round) {
  const struct link *link = round->link;
  const struct name_table *names = &link->graph.names;
  for (uint32_t i = 0; i < names->entries.count; i++) {
    const struct name_entry *entry = &names->entries.items[i];
    if (entry->symbol < link->symbols_resolved && entry->object != GRAFT_NONE &&
        entry->object >= link->objects_resolved &&
        (link->graph.symbols.items[entry->symbol].flags & yielding_flags(link)) &&
        !look_for_other_definition(round, entry->symbol))
      return false;
  }
  return true;
}

static bool resolve_new_symbols(struct link *link) {
  struct round round = {.link = link};
  graft_graph *graph = &link->graph;
  graft_symbol first = link->symbols_resolved;
  graft_symbol end = graph->symbols.count;
  if (UNLIKELY(first) && link->objects_resolved < graph->objects.count &&
      !revisit_for_new_members(&round))
    return false;
  link->symbols_resolved = end;
  link->objects_resolved = graph->objects.count;
  while (UNLIKELY(graph->new_imports.count)) {
    graft_symbol dropped = graph->new_imports.items[--graph->new_imports.count];
    if (dropped < first && is_undefined(link, dropped) && !resolve_external(&round, dropped))
      return false;
  }
  unsigned yielding = yielding_flags(link);
  for (graft_symbol i = (graft_symbol)max_u64(first, graph->plain_locals); i < end; i++) {
    const struct symbol *symbol = &graph->symbols.items[i];
    graph_prefetch_ahead(graph, symbol);
    if (UNLIKELY(symbol->kind == GRAFT_SYMBOL_UNDEFINED)) {
      if (!(symbol->flags & SYMBOL_DISCARDED) && !resolve_external(&round, i))
        return false;
    } else if (UNLIKELY(symbol->flags & yielding) && !look_for_other_definition(&round, i)) {
      return false;
    }
  }
  return true;
}

static bool retry_unresolved(struct link *link) {
  struct round round = {.link = link};
  VECTOR_FOR_EACH (symbol, &link->unresolved)
    if (is_undefined(link, *symbol) && !look_up_outside(&round, *symbol, true))
      return false;
  return true;
}

static bool lacks_strong_symbol(const struct link *link) {
  VECTOR_FOR_EACH (symbol, &link->unresolved)
    if (symbol_is_wanted(&link->graph.symbols.items[*symbol]))
      return true;
  return false;
}

static bool open_fallbacks_until_resolved(struct link *link) {
  while (link->open_fallback && lacks_strong_symbol(link)) {
    const struct input *archive = NULL;
    bool done = false;
    if (!link->open_fallback(link, &archive, &done))
      return false;
    if (done) /* libgcc_find searches only once no fallback is left */
      return retry_unresolved(link);
    if (archive ? !search_archive(link, archive, link->inputs.count) ||
                      !search_archives_again(link) || !resolve_new_symbols(link)
                : !retry_unresolved(link))
      return false;
  }
  return true;
}

bool resolve_symbols(struct link *link, bool may_open_fallbacks) {
  graft_graph *graph = &link->graph;
  if (link->symbols_resolved == graph->symbols.count && !link->unresolved.count &&
      !graph->new_imports.count)
    return true;
  bool follows_passes = graph->stage != STAGE_BUILDING;
  if ((may_open_fallbacks && UNLIKELY(follows_passes) && !search_archives_again(link)) ||
      !resolve_new_symbols(link) || (may_open_fallbacks && !open_fallbacks_until_resolved(link)))
    return false;
  if (graph->has_many_abis && (!separate_foreign_imports(graph) || !resolve_new_symbols(link)))
    return false;
  return !graph->has_commons || allocate_commons(graph);
}
