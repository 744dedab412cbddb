/* Copy relocations and canonical PLT entries.
 *
 * Code that was not compiled with -fPIC assumes that every symbol is near. When an import is not, a
 * native executable defines the symbol itself, and the libraries use that definition too. A
 * variable gets room in the executable, into which its value is copied at start-up. A function gets
 * a stub, whose address then stands for the function everywhere.
 *
 * This file makes those definitions and lists them in lowering->preempted. The executable feature
 * copies the values and repoints the libraries. All names of one address, such as `environ` and
 * `__environ`, share one definition. */
#include "link/lower.h"

#include <stdlib.h>

struct candidate {
  uint64_t address;
  graft_symbol symbol;
  bool is_needed;
};

static int compare_candidates(const void *left, const void *right) {
  const struct candidate *a = left;
  const struct candidate *b = right;
  if (a->address != b->address)
    return a->address < b->address ? -1 : 1;
  return b->is_needed - a->is_needed;
}

/* Makes the import's definition in the link: a stub, or a block for the copy. */
static graft_symbol add_definition(struct entries *entries, graft_symbol import,
                                   const struct import_description *description) {
  enum {
    WIDEST_ALIGNMENT_LOG2 = 12
  };
  graft_graph *graph = entries->graph;
  uint64_t address = graph->symbols.items[import].value;
  if (description->is_function) {
    graft_symbol original =
        graph_add_local(graph, (struct symbol){.kind = GRAFT_SYMBOL_IMPORTED, .value = address});
    return add_canonical_stub(entries, SECTION_GOT, original);
  }
  /* Libraries do not record a symbol's alignment, but its address shows the most it can be. */
  unsigned alignment_log2 = (unsigned)__builtin_ctzll(address | 1 << WIDEST_ALIGNMENT_LOG2);
  graft_block copy = graph_add_block(graph, description->is_constant ? SECTION_RODATA : SECTION_BSS,
                                     NULL, description->size, alignment_log2);
  /* Copies come first, as with ld, so that large variables do not put them out of reach. */
  if (copy == GRAFT_NONE ||
      !VECTOR_PUSH(graph->arena, &graph->ranked_blocks, (struct ranked_block){copy, 0}))
    return GRAFT_NONE;
  return graph_add_anonymous(graph, copy, 0);
}

/* Every import, sorted by address. Among the aliases of one address, one that an edge needs comes
 * first. */
static struct candidate *list_candidates(struct entries *entries, const struct edge_ref *edges,
                                         uint32_t edge_count, uint32_t *count) {
  graft_graph *graph = entries->graph;
  bool *is_needed = arena_array(graph->arena, entries->symbol_count, sizeof(bool), 0);
  VECTOR(struct candidate) candidates = {0};
  if (!is_needed || !VECTOR_RESERVE(graph->arena, &candidates, 1))
    return NULL;
  for (uint32_t i = 0; i < edge_count; i++)
    is_needed[edge_at(graph, edges[i])->target] = true;
  for (graft_symbol i = 0; i < entries->symbol_count; i++) {
    const struct symbol *symbol = &graph->symbols.items[i];
    if (symbol->kind == GRAFT_SYMBOL_IMPORTED && symbol->name &&
        !(symbol->flags & GRAFT_SYMBOL_THREAD_LOCAL) &&
        !VECTOR_PUSH(graph->arena, &candidates, (struct candidate){symbol->value, i, is_needed[i]}))
      return NULL;
  }
  qsort(candidates.items, candidates.count, sizeof *candidates.items, compare_candidates);
  *count = candidates.count;
  return candidates.items;
}

bool preempt_imports(struct entries *entries, const struct edge_ref *edges, uint32_t edge_count) {
  graft_graph *graph = entries->graph;
  uint32_t count;
  const struct candidate *candidates = list_candidates(entries, edges, edge_count, &count);
  if (!candidates)
    return false;
  for (uint32_t i = 0; i < count;) {
    struct candidate first = candidates[i];
    struct import_description description = {0};
    if (first.is_needed && !entries->lowering->describe_import(graph, first.symbol, &description))
      return false;
    if (!description.is_in_library) {
      i++;
      continue;
    }
    graft_symbol definition = add_definition(entries, first.symbol, &description);
    if (definition == GRAFT_NONE)
      return false;
    for (; i < count && candidates[i].address == first.address; i++) {
      graft_symbol symbol = candidates[i].symbol;
      graph_define_at(graph, symbol, definition);
      graph->symbols.items[symbol].flags |= SYMBOL_SYNTHETIC;
      if (!VECTOR_PUSH(graph->arena, &entries->lowering->preempted,
                       (struct preempted_import){symbol, first.address}))
        return false;
    }
  }
  return true;
}
