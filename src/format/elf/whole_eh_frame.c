/* A fast path for .eh_frame. Code without exception handlers mostly needs none of its records to be
 * dropped or moved, so the section can stay one block; see graph/unwind.h. The linked bytes are the
 * same as if eh_frame.c had split it. */
#include "format/elf/elf.h"

#include "graph/unwind.h"

enum {
  FDE_LENGTH_FIELD = FDE_FUNCTION_FIELD + 4, /* the function's length follows its address */
  SHORTEST_RECORD = FDE_LENGTH_FIELD + 4,
};

/* Whether the symbol is a place that no other object can override, in the object whose blocks start
 * at `first_own`. */
static inline bool is_own_local(const struct symbol *symbol, graft_block first_own) {
  return symbol->kind == GRAFT_SYMBOL_DEFINED && symbol->place >= first_own &&
         !(symbol->flags & (GRAFT_SYMBOL_GLOBAL | SYMBOL_IFUNC));
}

/* Whether each FDE uses the latest CIE and covers some of its own object's code, and the edges are
 * exactly those to the FDEs' functions, in order. */
static bool has_only_plain_records(const graft_graph *graph, const struct block *block) {
  const struct symbol *symbols = graph->symbols.items;
  graft_block first_own = graph->objects.items[block->object].first_block;
  const struct edge *edge = block_edges(graph, block), *end = edge + block->edge_count;
  uint64_t cie = UINT64_MAX / 2;     /* further from any record than an FDE can point */
  graft_symbol checked = GRAFT_NONE; /* most FDEs name the same section as the one before */
  for (uint64_t offset = 0, size; offset < block->size; offset += size) {
    const uint8_t *record = block->content + offset;
    graph_prefetch_ahead(graph, record);
    if (UNLIKELY(block->size - offset < SHORTEST_RECORD))
      return false;
    size = sizeof(uint32_t) + load32(record);
    if (UNLIKELY(size < SHORTEST_RECORD) || UNLIKELY(size % sizeof(uint32_t)) ||
        UNLIKELY(size > block->size - offset))
      return false;
    uint32_t to_cie = load32(record + FDE_CIE_FIELD);
    if (!to_cie) {
      cie = offset;
      continue;
    }
    if (UNLIKELY(edge == end || edge->offset != offset + FDE_FUNCTION_FIELD ||
                 edge->kind != GRAFT_EDGE_DELTA32 || to_cie != offset + FDE_CIE_FIELD - cie ||
                 !load32(record + FDE_LENGTH_FIELD)))
      return false;
    if (edge->target != checked && UNLIKELY(!is_own_local(&symbols[edge->target], first_own)))
      return false;
    checked = edge++->target;
  }
  return edge == end;
}

bool elf_keep_eh_frame_whole(const struct elf_reader *reader) {
  graft_graph *graph = reader->graph;
  /* A section that is split, now or in link_forbid_shortcuts, comes after the sections that stay
   * whole. The order matters if the object has two sections, or if a program walks the records from
   * a label. */
  if (UNLIKELY(!graph->allows_shortcuts || reader->eh_frames.count != 1 ||
               graph->has_unwind_labels))
    return false;
  struct block *block = &graph->blocks.items[reader->first_eh_frame];
  if (UNLIKELY(!block->edge_count || block->edge_count - 1 > UINT16_MAX) ||
      UNLIKELY(block->owner != GRAFT_NONE) || UNLIKELY(!has_only_plain_records(graph, block)))
    return false;
  block->alignment_log2 = (uint8_t)max_u64(block->alignment_log2, 2); /* as a record's block has */
  block->flags |= BLOCK_FDE;
  block->further_fdes = (uint16_t)(block->edge_count - 1);
  return true;
}
