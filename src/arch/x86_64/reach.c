/* Where a module can go.
 *
 * Code that was not compiled with -fPIC names outside symbols in 32-bit fields. A relative one
 * needs the module within 2 GB of its target; an absolute one needs the target itself in the low
 * 2 GB. Usually some range of addresses meets every need. When none does, a module that is the
 * executable adopts those symbols, as a native one does with copy relocations and its PLT. */
#include "arch/x86_64/x86_64.h"

#include <stdlib.h>

#define TWO_GB ((uint64_t)1 << 31)

static void require_below(struct reach *reach, uint64_t highest, struct edge_ref cause) {
  if (highest < reach->highest) {
    reach->highest = highest;
    reach->highest_edge = cause;
  }
}

void x86_require_low_addresses(struct reach *reach, struct edge_ref cause) {
  require_below(reach, TWO_GB, cause);
}

static void require_near(struct reach *reach, int64_t target, struct edge_ref cause) {
  uint64_t lowest = target >= (int64_t)TWO_GB ? (uint64_t)target - TWO_GB + 1 : 0;
  if (lowest > reach->lowest) {
    reach->lowest = lowest;
    reach->lowest_edge = cause;
  }
  /* The bound is one past the module's last byte, and the field is 4 bytes long. */
  require_below(reach, target > -(int64_t)TWO_GB ? (uint64_t)target + TWO_GB + 4 : 0, cause);
}

/* Narrows `reach` to suit the edges. False if an absolute field cannot hold its target. */
static bool intersect(const graft_graph *graph, struct reach *reach, const struct edge_ref *edges,
                      uint32_t count) {
  bool absolutes_fit = true;
  for (uint32_t i = 0; i < count; i++) {
    const struct edge *edge = edge_at(graph, edges[i]);
    const struct symbol *symbol = &graph->symbols.items[edge->target];
    int64_t target = (int64_t)(symbol->value + (uint64_t)edge->addend);
    if (symbol->kind == GRAFT_SYMBOL_DEFINED) {
      if (edge->kind != GRAFT_EDGE_DELTA32)
        x86_require_low_addresses(reach, edges[i]);
    } else if (edge->kind == GRAFT_EDGE_DELTA32) {
      require_near(reach, target, edges[i]);
    } else if (!fits_int32(target)) {
      absolutes_fit = false;
    }
  }
  return absolutes_fit;
}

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

/* Makes the import's new place: a stub, or a block for a copy. */
static graft_symbol make_home(struct entries *entries, graft_symbol import) {
  enum {
    WIDEST_ALIGNMENT_LOG2 = 12
  };
  graft_graph *graph = entries->graph;
  struct lowering *lowering = entries->lowering;
  uint64_t address = graph->symbols.items[import].value;
  uint64_t size;
  bool is_function;
  bool is_constant;
  if (!lowering->describe_import(graph, import, &size, &is_function, &is_constant))
    return GRAFT_NONE;
  if (is_function) {
    graft_symbol original =
        graph_add_local(graph, (struct symbol){.kind = GRAFT_SYMBOL_IMPORTED, .value = address});
    return original == GRAFT_NONE ? GRAFT_NONE : x86_add_stub(entries, SECTION_GOT, original, 0);
  }
  /* Libraries do not record a symbol's alignment, but its address shows the most it can be. */
  unsigned alignment_log2 = (unsigned)__builtin_ctzll(address | 1 << WIDEST_ALIGNMENT_LOG2);
  graft_block copy = graph_add_block(graph, is_constant ? SECTION_RODATA : SECTION_BSS, NULL, size,
                                     alignment_log2);
  return copy == GRAFT_NONE ? GRAFT_NONE : graph_add_anonymous(graph, copy, 0);
}

/* Every import, sorted so that the names of one address follow the one that is needed. */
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

static bool adopt_imports(struct entries *entries, const struct edge_ref *edges,
                          uint32_t edge_count) {
  graft_graph *graph = entries->graph;
  uint32_t count;
  const struct candidate *candidates = list_candidates(entries, edges, edge_count, &count);
  if (!candidates)
    return false;
  for (uint32_t i = 0; i < count;) {
    struct candidate first = candidates[i];
    if (!first.is_needed) {
      i++;
      continue;
    }
    graft_symbol home = make_home(entries, first.symbol);
    if (home == GRAFT_NONE)
      return false;
    for (; i < count && candidates[i].address == first.address; i++) {
      graft_symbol symbol = candidates[i].symbol;
      graph_define_at(graph, symbol, home);
      graph->symbols.items[symbol].flags |= SYMBOL_SYNTHETIC;
      if (!VECTOR_PUSH(graph->arena, &entries->lowering->preempted,
                       (struct preempted_import){symbol, first.address}))
        return false;
    }
  }
  return true;
}

bool x86_plan_reach(struct entries *entries, const struct edge_ref *short_edges, uint32_t count) {
  /* A narrower range than this is likely to be taken, or too small for the module. */
  const uint64_t comfortable_range = TWO_GB / 2;
  struct lowering *lowering = entries->lowering;
  struct reach reach = lowering->reach;
  bool absolutes_fit = intersect(entries->graph, &reach, short_edges, count);
  if (lowering->describe_import &&
      (!absolutes_fit || reach.highest < reach.lowest + comfortable_range)) {
    if (!adopt_imports(entries, short_edges, count))
      return false;
    reach = lowering->reach;
    intersect(entries->graph, &reach, short_edges, count);
  }
  lowering->reach = reach;
  return true;
}
