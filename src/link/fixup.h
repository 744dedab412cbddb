/* Writing each edge's value into its field, as the processor's table of edge kinds says.
 *
 * fix_up_edge handles any edge, and reports errors. For speed, a processor also instantiates
 * fix_up_block in the file that defines its table. It names its common kinds there as constants, so
 * the compiler reduces try_fixup to the few instructions that each of them needs. */
#ifndef GRAFT_LINK_FIXUP_H
#define GRAFT_LINK_FIXUP_H

#include "graph/arch.h"
#include "link/copy.h"

/* One edge's field, and the terms of its formula. */
struct fixup {
  uint8_t *field;
  uint64_t symbol; /* S */
  uint64_t addend; /* A */
  uint64_t place;  /* P */
};

static inline uint64_t page_of(uint64_t address) {
  return align_down(address, 4096);
}

/* For the formulas up to FORMULA_BACK_DELTA, which need only S, A and P. */
TEMPLATE uint64_t simple_value(enum edge_formula formula, struct fixup fixup) {
  switch (formula) {
  case FORMULA_DELTA:
    return fixup.symbol + fixup.addend - fixup.place;
  case FORMULA_PAGE_DELTA:
    return page_of(fixup.symbol + fixup.addend) - page_of(fixup.place);
  case FORMULA_BACK_DELTA:
    return fixup.place - fixup.symbol + fixup.addend;
  default:
    return fixup.symbol + fixup.addend;
  }
}

static inline bool fits_signed(uint64_t value, unsigned bits) {
  return (uint64_t)((int64_t)(value << (64 - bits)) >> (64 - bits)) == value;
}

TEMPLATE bool is_in_range(const struct edge_kind *kind, uint64_t value) {
  switch (kind->range) {
  case RANGE_SIGNED:
    return fits_signed(value, kind->bits);
  case RANGE_UNSIGNED:
    return value >> kind->bits == 0;
  case RANGE_EITHER:
    return fits_signed(value, kind->bits) || value >> kind->bits == 0;
  default:
    return true;
  }
}

TEMPLATE bool is_aligned_for(const struct edge_kind *kind, uint64_t value) {
  return !(kind->traits & EDGE_ALIGNED) || value % ((uint64_t)1 << kind->shift) == 0;
}

/* False, with nothing written, if the field cannot hold the value. */
TEMPLATE bool store_value(const struct edge_kind *kind, edge_encoder encode, uint8_t *field,
                          uint64_t value) {
  if (UNLIKELY(!is_in_range(kind, value) || !is_aligned_for(kind, value)))
    return false;
  if (kind->encoding)
    return encode(kind, field, value);
  memcpy(field, &value, kind->width);
  return true;
}

/* Applies an edge whose formula is a simple one, or returns false as store_value does. */
TEMPLATE bool try_fixup(const struct edge_kind *kind, edge_encoder encode, struct fixup fixup) {
  return store_value(kind, encode, fixup.field, simple_value(kind->formula, fixup));
}

bool fix_up_edge(graft_graph *graph, struct edge_ref ref, uint8_t *memory,
                 const struct tls_runtime *tls);

/* The fast path. It calls try_fixup for the processor's common kinds, and returns false for the
 * rest. */
typedef bool common_fixups(unsigned kind, struct fixup fixup);

/* What a loop over one block's edges needs, copied so that no store to `memory` can alias it. */
struct block_fixer {
  graft_graph *graph;
  graft_block index;
  uint8_t *memory;
  const struct tls_runtime *tls;
  const uint64_t *addresses;
  uint64_t start;
};

TEMPLATE bool apply_edge(const struct block_fixer *fixer, const struct edge *edge,
                         common_fixups *try_common) {
  struct fixup fixup = {fixer->memory + edge->offset, fixer->addresses[edge->target],
                        (uint64_t)edge->addend, fixer->start + edge->offset};
  if (GRAFT_FAST_PATHS && LIKELY(try_common(edge->kind, fixup)))
    return true;
  graft_graph *graph = fixer->graph;
  const struct edge *first = block_edges(graph, &graph->blocks.items[fixer->index]);
  return fix_up_edge(graph, (struct edge_ref){fixer->index, (uint32_t)(edge - first)},
                     fixer->memory, fixer->tls);
}

TEMPLATE bool fix_up_block(graft_graph *graph, graft_block index, uint8_t *memory,
                           const struct tls_runtime *tls, common_fixups *try_common) {
  const struct block *block = &graph->blocks.items[index];
  const struct block_fixer fixer = {graph, index, memory, tls, graph->addresses, block->address};
  const struct edge *edge = block_edges(graph, block);
  for (const struct edge *end = edge + block->edge_count; edge < end; edge++) {
    graph_prefetch_ahead(graph, edge);
    if (!apply_edge(&fixer, edge, try_common))
      return false;
  }
  return true;
}

/* As fix_up_block, but it also copies the block's content to `memory`. */
TEMPLATE bool copy_and_fix_up_block(graft_graph *graph, graft_block index, uint8_t *memory,
                                    const struct tls_runtime *tls, common_fixups *try_common) {
  const struct block *block = &graph->blocks.items[index];
  const struct block_fixer fixer = {graph, index, memory, tls, graph->addresses, block->address};
  struct gradual_copy copy = {memory, block->content, block->size, 0};
  const struct edge *edge = block_edges(graph, block);
  for (const struct edge *end = edge + block->edge_count; edge < end; edge++) {
    prefetch_ahead(edge);
    copy_for_edge(&copy, edge->offset);
    if (!apply_edge(&fixer, edge, try_common))
      return false;
  }
  copy_up_to(&copy, copy.size);
  return true;
}

#endif
