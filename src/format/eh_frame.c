/* Unwind tables are a run of records, each starting with a 32-bit length and a 32-bit id. A CIE,
 * with id 0, holds what functions share. An FDE covers one function: its id is the distance back to
 * its CIE, and the function's address and length follow. Unwinders reach each FDE through a sorted
 * table, so records need not stay next to each other, as long as a CIE comes before its FDEs. */
#include "format/eh_frame.h"

#include "arch/arch.h"
#include "graph/describe.h"

#include <stdlib.h>

enum {
  ID_OFFSET = 4,
  FUNCTION_OFFSET = 8
};

struct cie {
  uint32_t offset;
  graft_symbol symbol;
};

struct splitter {
  graft_graph *graph;
  graft_block index;
  struct block whole;
  VECTOR(struct cie) cies; /* by offset */
};

struct record {
  uint32_t offset, size;
  const struct edge *edges;
  uint32_t edge_count;
};

static bool fail(struct splitter *splitter, uint32_t offset, const char *why) {
  return graph_fail_at(splitter->graph, GRAFT_ERROR_MALFORMED, splitter->index, offset,
                       "damaged unwind record: %s", why);
}

static int compare_edges(const void *left, const void *right) {
  const struct edge *a = left;
  const struct edge *b = right;
  return (a->offset > b->offset) - (a->offset < b->offset);
}

/* Sorts the edges and drops those that write nothing, which `ld -r` leaves behind. */
static void tidy_edges(graft_graph *graph, struct block *whole) {
  uint32_t kept = 0;
  bool is_sorted = true;
  for (uint32_t i = 0; i < whole->edge_count; i++) {
    struct edge *edges = block_edges(graph, whole);
    if (edges[i].kind == GRAFT_EDGE_KEEP_ALIVE)
      continue;
    is_sorted &= !kept || edges[kept - 1].offset <= edges[i].offset;
    edges[kept++] = edges[i];
  }
  whole->edge_count = kept;
  if (!is_sorted)
    qsort(block_edges(graph, whole), kept, sizeof(struct edge), compare_edges);
}

/* There is room for the block and its edges. */
static inline struct block *add_record(struct splitter *splitter, const struct record *record) {
  graft_graph *graph = splitter->graph;
  struct block *block = &graph->blocks.items[graph->blocks.count++];
  *block = splitter->whole;
  block->content += record->offset;
  block->input_offset += record->offset;
  block->size = record->size;
  block->first_edge = graph->edges.count;
  block->edge_count = record->edge_count;
  for (uint32_t i = 0; i < record->edge_count; i++) {
    struct edge *edge = &graph->edges.items[graph->edges.count++];
    *edge = record->edges[i];
    edge->offset -= record->offset;
  }
  return block;
}

static bool add_cie(struct splitter *splitter, const struct record *record) {
  graft_graph *graph = splitter->graph;
  add_record(splitter, record);
  graft_symbol symbol = graph_add_anonymous(graph, graph->blocks.count - 1, 0);
  return symbol != GRAFT_NONE &&
         VECTOR_PUSH(graph->arena, &splitter->cies, (struct cie){record->offset, symbol});
}

static graft_symbol find_cie(const struct splitter *splitter, uint32_t offset) {
  for (uint32_t low = 0, high = splitter->cies.count; low < high;) {
    uint32_t middle = low + (high - low) / 2;
    const struct cie *cie = &splitter->cies.items[middle];
    if (cie->offset == offset)
      return cie->symbol;
    if (cie->offset < offset)
      low = middle + 1;
    else
      high = middle;
  }
  return GRAFT_NONE;
}

static bool add_fde(struct splitter *splitter, const struct record *record) {
  graft_graph *graph = splitter->graph;
  const uint8_t *bytes = splitter->whole.content + record->offset;
  graft_symbol cie = find_cie(splitter, record->offset + ID_OFFSET - load32(bytes + ID_OFFSET));
  if (cie == GRAFT_NONE)
    return fail(splitter, record->offset, "it does not point at a CIE");
  /* An earlier `ld -r` discarded its function. */
  if (!record->edge_count || record->edges[0].offset != record->offset + FUNCTION_OFFSET)
    return true;

  graft_symbol target = record->edges[0].target;
  struct symbol function = graph->symbols.items[target];
  size_t width = graph->arch->edge_kinds[record->edges[0].kind].width;
  if (width < 4 || FUNCTION_OFFSET + 2 * width > record->size)
    return fail(splitter, record->offset, "it is too short for its function's address and length");
  /* The function lost to another object's, or is empty and would hide the one after it. */
  if (function.kind != GRAFT_SYMBOL_DEFINED ||
      graph->blocks.items[function.place].object != splitter->whole.object ||
      !load32(bytes + FUNCTION_OFFSET + width))
    return true;
  /* A later object may take the name over, but the record describes this code. */
  if (function.flags & (GRAFT_SYMBOL_GLOBAL | SYMBOL_IFUNC))
    target = graph_add_anonymous(graph, function.place, function.value);
  if (target == GRAFT_NONE)
    return false;

  struct block *block = add_record(splitter, record);
  block->flags |= BLOCK_FDE;
  block->owner = function.place;
  block_edges(graph, block)->target = target;
  block->edge_count++;
  graph->edges.items[graph->edges.count++] =
      (struct edge){ID_OFFSET, GRAFT_EDGE_BACK_DELTA32, cie, 0};
  return true;
}

static bool split_records(struct splitter *splitter) {
  graft_graph *graph = splitter->graph;
  const struct block *whole = &splitter->whole;
  const struct edge *next_edge = block_edges(graph, whole);
  const struct edge *end = next_edge + whole->edge_count;
  for (struct record record = {0}; record.offset < whole->size; record.offset += record.size) {
    if (whole->size - record.offset < 4)
      return fail(splitter, record.offset, "it is truncated");
    uint32_t length = load32(whole->content + record.offset);
    if (length > whole->size - record.offset - 4 || (length && length < 4))
      return fail(splitter, record.offset, "it is truncated, or in the 64-bit form");
    record.size = length + 4;
    record.edges = next_edge;
    for (; next_edge < end && next_edge->offset < record.offset + record.size; next_edge++)
      if (next_edge->offset < record.offset + FUNCTION_OFFSET ||
          !edge_fits(&graph->arch->edge_kinds[next_edge->kind], next_edge->offset - record.offset,
                     record.size))
        return fail(splitter, record.offset, "a relocation lies in its header or across its end");
    record.edge_count = (uint32_t)(next_edge - record.edges);
    if (!length) /* a terminator */
      continue;
    if (!VECTOR_RESERVE(graph->arena, &graph->blocks, 1))
      return false;
    bool is_cie = !load32(whole->content + record.offset + ID_OFFSET);
    if (is_cie ? !add_cie(splitter, &record) : !add_fde(splitter, &record))
      return false;
  }
  return true;
}

bool eh_frame_split(graft_graph *graph, graft_block index) {
  struct splitter splitter = {graph, index, .whole = graph->blocks.items[index]};
  struct block *whole = &splitter.whole;
  tidy_edges(graph, whole);
  whole->alignment_log2 = 2;
  whole->flags = 0;
  whole->owner = GRAFT_NONE;
  /* Each FDE that is kept has an edge already, and gains one. */
  if (!VECTOR_RESERVE(graph->arena, &graph->edges, 2 * (size_t)whole->edge_count + 1) ||
      !VECTOR_RESERVE(graph->arena, &graph->blocks,
                      whole->edge_count + whole->edge_count / 8 + 8) ||
      !split_records(&splitter))
    return false;
  graph->blocks.items[index].size = 0;
  graph->blocks.items[index].edge_count = 0;
  return true;
}
