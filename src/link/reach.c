/* Where a module can be placed.
 *
 * Code that was not compiled with -fPIC refers to imports through fields that are shorter than an
 * address. A relative field needs the module near its target. An absolute field needs the target
 * itself at a low address. Usually some range of addresses meets every such need. When none does,
 * a module that is the executable falls back on copy relocations, and any other link fails. */
#include "link/lower.h"

enum {
  FIELD_BYTES = 4,
  PAGE_DELTA_ROUNDING = 4096
};

/* How far a field of this kind reaches to either side. */
static uint64_t span_of(const struct edge_kind *kind) {
  uint64_t span = (uint64_t)1 << (kind->bits - 1);
  return kind->formula == FORMULA_PAGE_DELTA ? span - PAGE_DELTA_ROUNDING : span;
}

static const struct edge_kind *kind_of(const graft_graph *graph, struct edge_ref ref) {
  return &graph->arch->edge_kinds[edge_at(graph, ref)->kind];
}

static void require_below(struct reach *reach, uint64_t highest, struct edge_ref cause) {
  if (highest < reach->highest) {
    reach->highest = highest;
    reach->highest_edge = cause;
  }
}

void require_low_addresses(const graft_graph *graph, struct reach *reach, struct edge_ref cause) {
  require_below(reach, span_of(kind_of(graph, cause)), cause);
}

static void require_near(struct reach *reach, int64_t target, uint64_t span,
                         struct edge_ref cause) {
  uint64_t lowest = target >= (int64_t)span ? (uint64_t)target - span + 1 : 0;
  if (lowest > reach->lowest) {
    reach->lowest = lowest;
    reach->lowest_edge = cause;
  }
  /* The bound is one past the module's last byte, and the field may be the module's last bytes. */
  require_below(reach, target > -(int64_t)span ? (uint64_t)target + span + FIELD_BYTES : 0, cause);
}

/* Narrows `reach` to suit the edges. False if an absolute field cannot hold its target. */
static bool intersect(const graft_graph *graph, struct reach *reach, const struct edge_ref *edges,
                      uint32_t count) {
  bool absolutes_fit = true;
  for (uint32_t i = 0; i < count; i++) {
    const struct edge *edge = edge_at(graph, edges[i]);
    const struct edge_kind *kind = kind_of(graph, edges[i]);
    const struct symbol *symbol = &graph->symbols.items[edge->target];
    uint64_t target = symbol->value + (uint64_t)edge->addend;
    uint64_t span = span_of(kind);
    bool is_absolute = kind->formula == FORMULA_ADDRESS;
    if (symbol->kind == GRAFT_SYMBOL_IMPORTED && symbol->value == UNBOUND_ADDRESS)
      continue;
    if (symbol->kind == GRAFT_SYMBOL_DEFINED) { /* it has been preempted */
      if (is_absolute)
        require_below(reach, span, edges[i]);
    } else if (is_absolute) {
      absolutes_fit &= target + span < 2 * span;
    } else {
      require_near(reach, (int64_t)target, span, edges[i]);
    }
  }
  return absolutes_fit;
}

bool plan_reach(struct entries *entries, const struct edge_ref *edges, uint32_t count) {
  /* A narrower range than this is likely to be mapped already, or too small for the module. */
  const uint64_t comfortable_range = (uint64_t)1 << 30;
  struct lowering *lowering = entries->lowering;
  struct reach reach = lowering->reach;
  bool absolutes_fit = intersect(entries->graph, &reach, edges, count);
  if (lowering->describe_import &&
      (!absolutes_fit || reach.highest < reach.lowest + comfortable_range)) {
    if (!preempt_imports(entries, edges, count))
      return false;
    reach = lowering->reach;
    intersect(entries->graph, &reach, edges, count);
  }
  lowering->reach = reach;
  return true;
}
