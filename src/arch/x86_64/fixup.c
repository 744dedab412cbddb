/* Writing each edge's value into its field. */
#include "arch/x86_64/x86_64.h"

#include "graph/describe.h"

#include <inttypes.h>
#include <stdio.h>

enum {
  OPCODE_LEA = 0x8d
};

struct fixup {
  graft_graph *graph;
  struct edge_ref ref;
  uint8_t *field;
};

static bool fail_value(const struct fixup *fixup, uint64_t value) {
  char text[48];
  snprintf(text, sizeof text, "0x%" PRIx64 " does not fit", value);
  return fail_out_of_reach(fixup->graph, fixup->ref, text);
}

static bool put64(const struct fixup *fixup, uint64_t value) {
  store64(fixup->field, value);
  return true;
}

static bool put_in_range(const struct fixup *fixup, uint64_t value, size_t width, int64_t lowest,
                         int64_t highest) {
  if ((int64_t)value < lowest || (int64_t)value > highest)
    return fail_value(fixup, value);
  memcpy(fixup->field, &value, width);
  return true;
}

static bool put_signed32(const struct fixup *fixup, uint64_t value) {
  return put_in_range(fixup, value, 4, INT32_MIN, INT32_MAX);
}

static bool put_delta(const struct fixup *fixup, uint64_t delta, size_t width) {
  int64_t limit = (int64_t)1 << (8 * width - 1);
  if ((int64_t)delta < -limit || (int64_t)delta >= limit)
    return fail_at_distance(fixup->graph, fixup->ref, (int64_t)delta < 0 ? -delta : delta);
  memcpy(fixup->field, &delta, width);
  return true;
}

static bool fail_edge(const struct fixup *fixup, const char *why) {
  const struct edge *edge = edge_at(fixup->graph, fixup->ref);
  return graph_fail_at(fixup->graph, GRAFT_ERROR_UNSUPPORTED, fixup->ref.block, edge->offset,
                       "%s to '%s' %s", edge_label(fixup->graph, fixup->ref),
                       graph_symbol_label(fixup->graph, edge->target), why);
}

static bool put_difference(const struct fixup *fixup, const struct edge *edge, uint64_t value) {
  if (fixup->ref.index == 0 || edge[-1].kind != GRAFT_EDGE_SUBTRAHEND)
    return fail_edge(fixup, "does not follow a Subtrahend");
  value -= fixup->graph->addresses[edge[-1].target];
  return edge->kind == GRAFT_EDGE_DIFFERENCE64 ? put64(fixup, value) : put_delta(fixup, value, 4);
}

/* `offset` is within the target's area. */
static bool put_thread_local(const struct fixup *fixup, const struct edge *edge, uint64_t offset,
                             const struct tls_runtime *tls) {
  const graft_graph *graph = fixup->graph;
  const struct symbol *target = &graph->symbols.items[edge->target];
  if (!(target->flags & GRAFT_SYMBOL_THREAD_LOCAL))
    return fail_edge(fixup, "needs a thread-local");
  const struct tls_area *area = target->kind == GRAFT_SYMBOL_IMPORTED
                                    ? &graph->tls_areas.items[target->place]
                                    : &graph->own_tls;
  uint64_t from_tp = (uint64_t)area->tp_offset + offset;
  if ((graph->arch->edge_kinds[edge->kind].traits & EDGE_STATIC_TLS) && !area->is_static)
    return fail_edge(fixup, "needs a fixed offset from the thread pointer; compile with -fPIC");
  switch (edge->kind) {
  case GRAFT_X86_TP_OFFSET32:
    return put_signed32(fixup, from_tp);
  case GRAFT_X86_TP_OFFSET64:
    return put64(fixup, from_tp);
  case GRAFT_X86_TLS_OFFSET32:
    return put_signed32(fixup, offset);
  case GRAFT_X86_TLS_OFFSET64:
    return put64(fixup, offset);
  case GRAFT_X86_TLS_KEY64:
    return put64(fixup, area->key);
  case GRAFT_X86_TLS_DESCRIPTOR:
    if (offset > UINT32_MAX)
      return fail_value(fixup, offset);
    store64(fixup->field + 8, area->is_static ? from_tp : area->key << 32 | offset);
    return put64(fixup, area->is_static ? tls->static_descriptor : tls->dynamic_descriptor);
  default:
    store64(fixup->field + 8, area->key);
    store64(fixup->field + 16, offset);
    return put64(fixup, tls->tlv_thunk);
  }
}

__attribute__((noinline)) static bool fix_up_edge(graft_graph *graph, struct edge_ref ref,
                                                  uint8_t *memory, const struct tls_runtime *tls) {
  const struct edge *edge = edge_at(graph, ref);
  struct fixup fixup = {graph, ref, memory + edge->offset};
  uint64_t addend = (uint64_t)edge->addend;
  uint64_t value = graph->addresses[edge->target] + addend;
  uint64_t place = graph->blocks.items[ref.block].address + edge->offset;
  uint64_t got = graph->sections.items[SECTION_GOT].address;

  switch (edge->kind) {
  case GRAFT_EDGE_KEEP_ALIVE:
  case GRAFT_EDGE_SUBTRAHEND:
    return true;
  case GRAFT_EDGE_POINTER64:
    return put64(&fixup, value);
  case GRAFT_EDGE_POINTER32:
    return put_in_range(&fixup, value, 4, 0, UINT32_MAX);
  case GRAFT_EDGE_POINTER32_SIGNED:
    return put_signed32(&fixup, value);
  case GRAFT_EDGE_POINTER16:
    return put_in_range(&fixup, value, 2, INT16_MIN, UINT16_MAX);
  case GRAFT_EDGE_POINTER8:
    return put_in_range(&fixup, value, 1, INT8_MIN, UINT8_MAX);
  case GRAFT_EDGE_DELTA64:
    return put64(&fixup, value - place);
  case GRAFT_EDGE_DELTA32:
  case GRAFT_X86_BRANCH32:
  case GRAFT_X86_SLOT_LOAD32:
  case GRAFT_X86_STUB_BRANCH32:
    return put_delta(&fixup, value - place, 4);
  case GRAFT_EDGE_DELTA16:
    return put_delta(&fixup, value - place, 2);
  case GRAFT_EDGE_DELTA8:
    return put_delta(&fixup, value - place, 1);
  case GRAFT_EDGE_BACK_DELTA32:
    return put_delta(&fixup, place - graph->addresses[edge->target] + addend, 4);
  case GRAFT_EDGE_SIZE64:
    return put64(&fixup, graph->symbols.items[edge->target].size + addend);
  case GRAFT_EDGE_SIZE32:
    return put_in_range(&fixup, graph->symbols.items[edge->target].size + addend, 4, 0, UINT32_MAX);
  case GRAFT_EDGE_DIFFERENCE64:
  case GRAFT_EDGE_DIFFERENCE32:
    return put_difference(&fixup, edge, value);
  case GRAFT_X86_FROM_GOT32:
    return put_delta(&fixup, value - got, 4);
  case GRAFT_X86_FROM_GOT64:
    return put64(&fixup, value - got);
  case GRAFT_X86_RELAXED_LEA:
    fixup.field[-2] = OPCODE_LEA;
    return put_delta(&fixup, value - place, 4);
  case GRAFT_X86_RELAXED_CALL: /* addr32 call: the prefix keeps the return address */
    fixup.field[-2] = 0x67;
    fixup.field[-1] = 0xe8;
    return put_delta(&fixup, value - place, 4);
  case GRAFT_X86_RELAXED_JUMP: /* jmp, one byte shorter, and a nop */
    fixup.field[-2] = 0xe9;
    fixup.field[3] = 0x90;
    fixup.field--;
    return put_delta(&fixup, value - (place - 1), 4);
  default:
    if (graph->arch->edge_kinds[edge->kind].traits & EDGE_REQUEST)
      return fail_edge(&fixup, "was added after the GOT was made");
    return put_thread_local(&fixup, edge, value, tls);
  }
}

static inline void put_lea(uint8_t *field, uint64_t delta) {
  field[-2] = OPCODE_LEA;
  store32(field, (uint32_t)delta);
}

/* Applies edges for as long as they are of the common kinds and in range, and returns the first
 * that is not. */
static inline const struct edge *fix_up_usual(const struct edge *edge, const struct edge *end,
                                              const uint64_t *addresses, uint64_t start,
                                              uint8_t *memory) {
  /* These kinds interleave unpredictably, so they share one branch. */
  const uint64_t delta32_kinds = (uint64_t)1 << GRAFT_EDGE_DELTA32 |
                                 (uint64_t)1 << GRAFT_X86_BRANCH32 |
                                 (uint64_t)1 << GRAFT_X86_STUB_BRANCH32;
  for (; edge < end; edge++) {
    uint64_t offset = edge->offset;
    uint64_t value = addresses[edge->target] + (uint64_t)edge->addend;
    uint64_t delta = value - start - offset;
    prefetch_ahead(edge);
    if (LIKELY((delta32_kinds >> edge->kind & 1) && fits_int32((int64_t)delta)))
      store32(memory + offset, (uint32_t)delta);
    else if (edge->kind == GRAFT_EDGE_POINTER64)
      store64(memory + offset, value);
    else if (edge->kind == GRAFT_EDGE_BACK_DELTA32 && !edge->addend && fits_int32((int64_t)-delta))
      store32(memory + offset, (uint32_t)-delta);
    else if (edge->kind == GRAFT_X86_RELAXED_LEA && fits_int32((int64_t)delta))
      put_lea(memory + offset, delta);
    else if (edge->kind == GRAFT_EDGE_DELTA64)
      store64(memory + offset, delta);
    else
      break;
  }
  return edge;
}

__attribute__((noinline)) static bool fix_up_rest(graft_graph *graph, graft_block index,
                                                  uint8_t *memory, const struct tls_runtime *tls,
                                                  const struct edge *edge) {
  const struct block *block = &graph->blocks.items[index];
  const struct edge *first = block_edges(graph, block);
  const struct edge *end = first + block->edge_count;
  for (; edge < end; edge = fix_up_usual(edge + 1, end, graph->addresses, block->address, memory))
    if (!fix_up_edge(graph, (struct edge_ref){index, (uint32_t)(edge - first)}, memory, tls))
      return false;
  return true;
}

/* Most blocks end here, in a function that needs no stack frame. */
bool x86_fix_up(graft_graph *graph, graft_block index, uint8_t *memory,
                const struct tls_runtime *tls) {
  const struct block *block = &graph->blocks.items[index];
  const struct edge *edge = block_edges(graph, block);
  const struct edge *end = edge + block->edge_count;
  edge = fix_up_usual(edge, end, graph->addresses, block->address, memory);
  return edge == end || fix_up_rest(graph, index, memory, tls, edge);
}
