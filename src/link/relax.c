/* Finding where each GOT slot and stub leads. A pass may have changed one since it was made, so
 * this reads the graph, and trusts only those that still have their own edges. */
#include "link/relax.h"

/* The edges of the block that starts at the symbol, if it is in that section and has that many. */
static const struct edge *edges_of_entry(const graft_graph *graph, graft_symbol index,
                                         graft_section section, uint32_t count) {
  const struct symbol *symbol = &graph->symbols.items[index];
  if (symbol->kind != GRAFT_SYMBOL_DEFINED || symbol->value)
    return NULL;
  const struct block *block = &graph->blocks.items[symbol->place];
  return block->section == section && block->edge_count == count ? block_edges(graph, block) : NULL;
}

/* The slot that a stub jumps through, or GRAFT_NONE if the symbol is not a stub. A callable stub
 * has the same edges, at other offsets. */
static graft_symbol slot_of_stub(const graft_graph *graph, graft_symbol index) {
  const struct code_template *stub = &graph->arch->stub;
  const struct edge *edges = edges_of_entry(graph, index, SECTION_STUBS, stub->edge_count);
  if (!edges)
    return GRAFT_NONE;
  for (size_t i = 0; i < stub->edge_count; i++)
    if (edges[i].kind != stub->edges[i].kind || edges[i].addend != stub->edges[i].addend ||
        edges[i].target != edges[0].target)
      return GRAFT_NONE;
  return edges[0].target;
}

static struct shortcut shortcut_past(const graft_graph *graph, graft_symbol entry) {
  graft_symbol slot = slot_of_stub(graph, entry);
  bool is_stub = slot != GRAFT_NONE;
  const struct edge *pointer = edges_of_entry(graph, is_stub ? slot : entry, SECTION_GOT, 1);
  if (!pointer || pointer->kind != GRAFT_EDGE_POINTER64)
    return (struct shortcut){.entry = ENTRY_NONE};
  uint64_t addend = (uint64_t)pointer->addend + (uint64_t)graph->arch->pc_addend;
  return (struct shortcut){is_stub ? ENTRY_STUB : ENTRY_GOT_SLOT, pointer->target, (int64_t)addend,
                           graph->addresses[pointer->target] + addend};
}

struct shortcut *find_shortcuts(graft_graph *graph, const struct lowering *lowering) {
  uint32_t count = graph->symbols.count - lowering->first_entry;
  struct shortcut *shortcuts = arena_alloc(graph->arena, count * sizeof *shortcuts);
  for (uint32_t i = 0; shortcuts && i < count; i++)
    shortcuts[i] = shortcut_past(graph, lowering->first_entry + i);
  return shortcuts;
}
