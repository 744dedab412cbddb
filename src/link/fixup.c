/* The fixup of any one edge, with its errors. */
#include "link/fixup.h"

#include "graph/describe.h"

#include <inttypes.h>
#include <stdio.h>

static bool refuse(graft_graph *graph, struct edge_ref ref, const char *why) {
  const struct edge *edge = edge_at(graph, ref);
  return graph_fail_at(graph, GRAFT_ERROR_UNSUPPORTED, ref.block, edge->offset, "%s to '%s' %s",
                       edge_label(graph, ref), graph_symbol_label(graph, edge->target), why);
}

static bool fail_value(graft_graph *graph, struct edge_ref ref, uint64_t value) {
  char text[48];
  snprintf(text, sizeof text, "0x%" PRIx64 " does not fit", value);
  return fail_out_of_reach(graph, ref, text);
}

static bool fail_alignment(graft_graph *graph, struct edge_ref ref, const struct edge_kind *kind,
                           uint64_t value) {
  const struct edge *edge = edge_at(graph, ref);
  graph_fail_at(
      graph, GRAFT_ERROR_OUT_OF_REACH, ref.block, edge->offset,
      "'%s' is not aligned for this instruction (%s, 0x%" PRIx64 " is not a multiple of %u)",
      graph_symbol_label(graph, edge->target), edge_label(graph, ref), value, 1U << kind->shift);
  return error_hint(&graph->error, "give it that alignment where it is defined");
}

static bool put(graft_graph *graph, struct edge_ref ref, const struct edge_kind *kind,
                uint8_t *field, uint64_t value) {
  if (store_value(kind, graph->arch->encode, field, value))
    return true;
  /* A helper thread has a muted graph, and must not call snprintf, which uses per-thread state. */
  if (graph->error)
    return false;
  if (is_in_range(kind, value) && !is_aligned_for(kind, value))
    return fail_alignment(graph, ref, kind, value);
  if (kind->formula >= FORMULA_DELTA && kind->formula <= FORMULA_FROM_GOT_PAGE)
    return fail_at_distance(graph, ref, (int64_t)value < 0 ? -value : value);
  return fail_value(graph, ref, value);
}

static bool fix_up_thread_local(graft_graph *graph, struct edge_ref ref,
                                const struct edge_kind *kind, struct fixup fixup,
                                const struct tls_runtime *tls) {
  const struct symbol *target = &graph->symbols.items[edge_at(graph, ref)->target];
  if (!(target->flags & GRAFT_SYMBOL_THREAD_LOCAL))
    return refuse(graph, ref, "needs a thread-local");
  const struct tls_area *area = target->kind == GRAFT_SYMBOL_IMPORTED
                                    ? &graph->tls_areas.items[target->place]
                                    : &graph->own_tls;
  uint64_t offset = fixup.symbol + fixup.addend; /* within the area */
  uint64_t from_tp = (uint64_t)area->tp_offset + offset;
  switch (kind->formula) {
  case FORMULA_TP_OFFSET:
    if (!area->is_static)
      return refuse(graph, ref, "needs a fixed offset from the thread pointer; compile with -fPIC");
    return put(graph, ref, kind, fixup.field, from_tp);
  case FORMULA_TLS_OFFSET:
    return put(graph, ref, kind, fixup.field, offset);
  case FORMULA_TLS_KEY:
    return put(graph, ref, kind, fixup.field, area->key);
  case FORMULA_TLS_DESCRIPTOR:
    if (offset > UINT32_MAX)
      return !graph->error && fail_value(graph, ref, offset);
    store64(fixup.field, area->is_static ? tls->static_descriptor : tls->dynamic_descriptor);
    store64(fixup.field + 8, area->is_static ? from_tp : area->key << 32 | offset);
    return true;
  default:
    store64(fixup.field, tls->tlv_thunk);
    store64(fixup.field + 8, area->key);
    store64(fixup.field + 16, offset);
    return true;
  }
}

bool fix_up_edge(graft_graph *graph, struct edge_ref ref, uint8_t *memory,
                 const struct tls_runtime *tls) {
  const struct edge *edge = edge_at(graph, ref);
  const struct edge_kind *kind = &graph->arch->edge_kinds[edge->kind];
  struct fixup fixup = {memory + edge->offset, graph->addresses[edge->target],
                        (uint64_t)edge->addend,
                        graph->blocks.items[ref.block].address + edge->offset};
  uint64_t got = graph->sections.items[SECTION_GOT].address;
  uint64_t value = simple_value(kind->formula, fixup);
  if (kind->traits & EDGE_REQUEST)
    return refuse(graph, ref, "was added after the GOT was made");
  if (kind->traits & EDGE_TLS)
    return fix_up_thread_local(graph, ref, kind, fixup, tls);

  switch (kind->formula) {
  case FORMULA_NONE:
    return true;
  case FORMULA_DIFFERENCE:
    if (ref.index == 0 || edge[-1].kind != GRAFT_EDGE_SUBTRAHEND)
      return refuse(graph, ref, "does not follow a Subtrahend");
    value -= graph->addresses[edge[-1].target];
    break;
  case FORMULA_FROM_GOT:
    value -= got;
    break;
  case FORMULA_FROM_GOT_PAGE:
    value -= page_of(got);
    break;
  case FORMULA_SIZE:
    value = graph->symbols.items[edge->target].size + fixup.addend;
    break;
  default:
    break;
  }
  return put(graph, ref, kind, fixup.field, value);
}
