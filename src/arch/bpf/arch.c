/* The BPF edge kinds. <graft/graph.h> gives their formulas. BPF needs no GOT and no stubs. */
#include "arch/bpf/bpf.h"

#include "graph/describe.h"

#include <inttypes.h>

static const struct edge_kind edge_kinds[] = {
    [GRAFT_EDGE_KEEP_ALIVE] = {"KeepAlive", "R_BPF_NONE", .traits = EDGE_ANY_TARGET},
    [GRAFT_EDGE_POINTER64] = {"Pointer64", "R_BPF_64_ABS64", .width = 8},
    [GRAFT_EDGE_POINTER32] = {"Pointer32", "R_BPF_64_ABS32", .width = 4},
    [GRAFT_EDGE_SUBTRAHEND] = {"Subtrahend", NULL, .width = 0},
    [GRAFT_BPF_LOAD64] = {"Load64", "R_BPF_64_64", .width = 16},
    [GRAFT_BPF_BRANCH32] = {"Branch32", "R_BPF_64_32", .width = 8},
    [GRAFT_BPF_BRANCH16] = {"Branch16", NULL, .width = 8},
    [GRAFT_BPF_INDEX_TABLE] = {"IndexTable", NULL, .width = 8},
    [GRAFT_BPF_INDEX_ENTRY] = {"IndexEntry", NULL, .width = 4},
};

/* Checking each symbol first spares most links the walk over their many more edges. */
static bool are_all_usable(const graft_graph *graph) {
  VECTOR_FOR_EACH (symbol, &graph->symbols)
    if (!is_usable_target(graph, symbol))
      return false;
  return true;
}

static bool lower(graft_graph *graph, struct lowering *lowering) {
  if (are_all_usable(graph))
    return true;
  VECTOR_FOR_EACH (block, &graph->blocks) {
    const struct edge *edges = block_edges(graph, block);
    for (uint32_t i = 0, count = block->flags & BLOCK_DEAD ? 0 : block->edge_count; i < count; i++)
      if (!is_usable_target(graph, &graph->symbols.items[edges[i].target])) {
        lowering->has_bad_target = true;
        return true;
      }
  }
  return true;
}

static bool fail_edge(graft_graph *graph, struct edge_ref ref, graft_error_kind kind,
                      const char *why) {
  const struct edge *edge = edge_at(graph, ref);
  return graph_fail_at(graph, kind, ref.block, edge->offset, "%s to '%s' %s",
                       edge_label(graph, ref), graph_symbol_label(graph, edge->target), why);
}

static bool put_address32(graft_graph *graph, struct edge_ref ref, uint8_t *field, uint64_t value) {
  if (value > UINT32_MAX)
    return fail_edge(graph, ref, GRAFT_ERROR_OUT_OF_REACH, "does not fit in 32 bits");
  store32(field, (uint32_t)value);
  return true;
}

static void put_wide_immediate(uint8_t *lddw, uint64_t value) {
  store32(lddw + IMM_FIELD, (uint32_t)value);
  store32(lddw + INSTRUCTION_BYTES + IMM_FIELD, (uint32_t)(value >> 32));
}

/* A distance counts instructions, from the one after its origin. */
static bool put_distance(graft_graph *graph, struct edge_ref ref, uint8_t *field, size_t width,
                         uint64_t bytes) {
  int64_t distance = (int64_t)bytes / INSTRUCTION_BYTES - 1, limit = (int64_t)1 << (8 * width - 1);
  if (bytes % INSTRUCTION_BYTES)
    return fail_edge(graph, ref, GRAFT_ERROR_MALFORMED, "does not lead to an instruction");
  if (distance < -limit || distance >= limit) {
    fail_edge(graph, ref, GRAFT_ERROR_OUT_OF_REACH, "is too far");
    return error_hint(&graph->error,
                      "it is %" PRId64 " instructions away, in a field of %zu bits%s", distance,
                      8 * width, width == 2 ? "; gotol has 32" : "");
  }
  if (width == 2)
    store16(field, (uint16_t)distance);
  else
    store32(field, (uint32_t)distance);
  return true;
}

__attribute__((noinline)) static bool fix_up_edge(graft_graph *graph, struct edge_ref ref,
                                                  uint8_t *memory) {
  const struct edge *edge = edge_at(graph, ref);
  uint8_t *field = memory + edge->offset;
  uint64_t value = graph->addresses[edge->target] + (uint64_t)edge->addend;
  uint64_t place = graph->blocks.items[ref.block].address + edge->offset;
  switch (edge->kind) {
  case GRAFT_EDGE_POINTER64:
    store64(field, value);
    return true;
  case GRAFT_EDGE_POINTER32:
    return put_address32(graph, ref, field, value);
  case GRAFT_BPF_BRANCH32:
    return put_distance(graph, ref, field + IMM_FIELD, 4, value - place);
  case GRAFT_BPF_BRANCH16:
    return put_distance(graph, ref, field + OFFSET_FIELD, 2, value - place);
  case GRAFT_BPF_INDEX_TABLE:
    return put_address32(graph, ref, field + IMM_FIELD, value);
  case GRAFT_BPF_INDEX_ENTRY:
    if (ref.index == 0 || edge[-1].kind != GRAFT_EDGE_SUBTRAHEND)
      return fail_edge(graph, ref, GRAFT_ERROR_UNSUPPORTED, "does not follow a Subtrahend");
    return put_distance(graph, ref, field, 4, value - graph->addresses[edge[-1].target]);
  default:
    return true;
  }
}

static bool fix_up(graft_graph *graph, graft_block block, uint8_t *memory,
                   const struct tls_runtime *tls) {
  (void)tls;
  const struct edge *edges = block_edges(graph, &graph->blocks.items[block]);
  const uint64_t *addresses = graph->addresses;
  for (uint32_t i = 0, count = graph->blocks.items[block].edge_count; i < count; i++) {
    if (edges[i].kind == GRAFT_BPF_LOAD64) /* the commonest kind, kept out of the switch */
      put_wide_immediate(memory + edges[i].offset,
                         addresses[edges[i].target] + (uint64_t)edges[i].addend);
    else if (!fix_up_edge(graph, (struct edge_ref){block, i}, memory))
      return false;
  }
  return true;
}

const struct arch arch_bpf = {
    .name = "BPF",
    .machine = GRAFT_MACHINE_BPF,
    .edge_kinds = edge_kinds,
    .edge_kind_count = COUNT_OF(edge_kinds),
    .lower = lower,
    .fix_up = fix_up,
};
