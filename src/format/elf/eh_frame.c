/* Unwind tables are a run of records, each starting with a 32-bit length and a 32-bit id. A CIE,
 * with id 0, holds what functions share. An FDE covers one function: its id is the distance back to
 * its CIE, and the function's address and length follow. Unwinders reach each FDE through a sorted
 * table, so records need not stay next to each other, as long as a CIE comes before its FDEs. */
#include "format/elf/eh_frame.h"

#include "graph/arch.h"
#include "graph/describe.h"

#include <stdlib.h>

struct cie {
  uint32_t offset;
  graft_symbol symbol;
};

/* FDEs that are to become one block. Their edges are at the end of the graph's. */
struct run {
  uint32_t start, end, count;
  uint32_t first_edge;
  graft_block code;
  graft_symbol cie;
};

struct splitter {
  graft_graph *graph;
  graft_block index;
  struct block whole;      /* with the fields that every new block starts from */
  graft_block first_own;   /* of the object's blocks */
  VECTOR(struct cie) cies; /* by offset */
  struct cie last_cie;     /* that an FDE pointed at */
  struct run run;
};

struct record {
  uint32_t offset, size;
  const struct edge *edges, *edges_end;
};

static bool fail(struct splitter *splitter, uint32_t offset, const char *why) {
  return graph_fail_at(splitter->graph, GRAFT_ERROR_MALFORMED, splitter->index, offset,
                       "damaged unwind record: %s", why);
}

static int compare_edges(const void *left, const void *right) {
  const struct edge *a = left;
  const struct edge *b = right;
  if ((a->kind == GRAFT_EDGE_KEEP_ALIVE) != (b->kind == GRAFT_EDGE_KEEP_ALIVE))
    return a->kind == GRAFT_EDGE_KEEP_ALIVE ? 1 : -1;
  return (a->offset > b->offset) - (a->offset < b->offset);
}

/* Sorts the edges and drops those that write nothing, which `ld -r` leaves behind. */
static void tidy_edges(struct edge *edges, uint32_t *count) {
  uint32_t tidy = 0;
  for (uint32_t offset = 0; tidy < *count && edges[tidy].kind && edges[tidy].offset >= offset;)
    offset = edges[tidy++].offset;
  if (tidy == *count)
    return;
  qsort(edges, *count, sizeof *edges, compare_edges);
  while (*count && edges[*count - 1].kind == GRAFT_EDGE_KEEP_ALIVE)
    --*count;
}

/* Appends the record's edges to the graph's, for a block that starts at `start`. There is room. */
static inline bool copy_edges(struct splitter *splitter, struct record record, uint32_t start) {
  graft_graph *graph = splitter->graph;
  const struct edge_kind *kinds = graph->arch->edge_kinds;
  struct edge *copy = &graph->edges.items[graph->edges.count];
  for (const struct edge *edge = record.edges; edge < record.edges_end; edge++, copy++) {
    uint32_t offset = edge->offset - record.offset;
    if (offset < FDE_FUNCTION_FIELD || offset + kinds[edge->kind].width > record.size)
      return fail(splitter, record.offset, "a relocation lies in its header or across its end");
    *copy = *edge;
    copy->offset -= start;
  }
  graph->edges.count = (uint32_t)(copy - graph->edges.items);
  return true;
}

/* The block gets the graph's edges from `first_edge` on. There is room for it. */
static inline struct block *add_block(struct splitter *splitter, uint32_t start, uint32_t end,
                                      uint32_t first_edge) {
  graft_graph *graph = splitter->graph;
  struct block *block = &graph->blocks.items[graph->blocks.count++];
  prefetch_ahead(block);
  *block = splitter->whole;
  block->content = splitter->whole.content + start;
  block->input_offset = splitter->whole.input_offset + start;
  block->size = end - start;
  block->first_edge = first_edge;
  block->edge_count = graph->edges.count - first_edge;
  return block;
}

static inline void end_run(struct splitter *splitter) {
  graft_graph *graph = splitter->graph;
  struct run *run = &splitter->run;
  if (!run->count)
    return;
  graph->edges.items[graph->edges.count++] =
      (struct edge){FDE_CIE_FIELD, GRAFT_EDGE_BACK_DELTA32, run->cie, 0};
  struct block *block = add_block(splitter, run->start, run->end, run->first_edge);
  block->owner = run->code;
  block->flags = BLOCK_FDE;
  block->further_fdes = (uint16_t)(run->count - 1);
  run->count = 0;
}

__attribute__((noinline)) static bool add_cie(struct splitter *splitter, struct record record) {
  graft_graph *graph = splitter->graph;
  end_run(splitter);
  uint32_t first_edge = graph->edges.count;
  /* The room that is left must still do for an FDE at each edge to come. */
  const struct edge *last = block_edges(graph, &splitter->whole) + splitter->whole.edge_count;
  if (!VECTOR_RESERVE(graph->arena, &graph->blocks, (size_t)(last - record.edges) + 1) ||
      !copy_edges(splitter, record, record.offset))
    return false;
  add_block(splitter, record.offset, record.offset + record.size, first_edge);
  graft_symbol symbol = graph_add_anonymous(graph, graph->blocks.count - 1, 0);
  splitter->last_cie = (struct cie){record.offset, symbol};
  return symbol != GRAFT_NONE && VECTOR_PUSH(graph->arena, &splitter->cies, splitter->last_cie);
}

static int compare_cies(const void *left, const void *right) {
  const struct cie *a = left;
  const struct cie *b = right;
  return (a->offset > b->offset) - (a->offset < b->offset);
}

static inline graft_symbol find_cie(struct splitter *splitter, uint32_t offset) {
  if (UNLIKELY(offset != splitter->last_cie.offset) && splitter->cies.count) {
    const struct cie *found = bsearch(&(struct cie){.offset = offset}, splitter->cies.items,
                                      splitter->cies.count, sizeof *found, compare_cies);
    splitter->last_cie = found ? *found : (struct cie){offset, GRAFT_NONE};
  }
  return splitter->last_cie.symbol;
}

static inline bool add_fde(struct splitter *splitter, struct record record) {
  graft_graph *graph = splitter->graph;
  const uint8_t *bytes = splitter->whole.content + record.offset;
  graft_symbol cie =
      find_cie(splitter, record.offset + FDE_CIE_FIELD - load32(bytes + FDE_CIE_FIELD));
  if (cie == GRAFT_NONE)
    return fail(splitter, record.offset, "it does not point at a CIE");
  /* An earlier `ld -r` discarded its function. */
  if (record.edges == record.edges_end ||
      record.edges->offset != record.offset + FDE_FUNCTION_FIELD)
    return true;

  struct symbol function = graph->symbols.items[record.edges->target];
  size_t width = graph->arch->edge_kinds[record.edges->kind].width;
  if (width < 4 || FDE_FUNCTION_FIELD + 2 * width > record.size)
    return fail(splitter, record.offset, "it is too short for its function's address and length");
  /* The function lost to an earlier object's, or is empty and would hide the one after it. */
  if (function.kind != GRAFT_SYMBOL_DEFINED || function.place < splitter->first_own ||
      !load32(bytes + FDE_FUNCTION_FIELD + width))
    return true;

  struct run *run = &splitter->run;
  if (run->end != record.offset || run->code != function.place || run->cie != cie ||
      run->count > UINT16_MAX) {
    end_run(splitter);
    *run = (struct run){record.offset, .first_edge = graph->edges.count, function.place, cie};
  }
  run->end = record.offset + record.size;
  run->count++;
  struct edge *edges = &graph->edges.items[graph->edges.count];
  if (!copy_edges(splitter, record, run->start))
    return false;
  if (LIKELY(!(function.flags & (GRAFT_SYMBOL_GLOBAL | SYMBOL_IFUNC))))
    return true;
  /* A later object may take the name over, but the record describes this code. */
  edges->target = graph_add_anonymous(graph, function.place, function.value);
  return !graph->error;
}

/* Most FDEs differ from the one before only in where their function is within its section. Adds
 * those to the run, and returns the first edge that is left. The run's last FDE had one edge. */
static const struct edge *extend_run(struct splitter *splitter, const struct edge *edge,
                                     const struct edge *end) {
  graft_graph *graph = splitter->graph;
  const uint8_t *content = splitter->whole.content;
  struct run run = splitter->run;
  struct edge *copy = &graph->edges.items[graph->edges.count];
  struct edge model = copy[-1];
  uint32_t cie = splitter->last_cie.offset;
  /* Edges lie in the section, so a record that ends by the next edge does too. */
  for (; end - edge > 1 && run.count <= UINT16_MAX; edge++, run.count++) {
    const uint8_t *record = content + run.end;
    if (edge->kind != GRAFT_EDGE_DELTA32 || edge->target != model.target ||
        edge->offset != run.end + FDE_FUNCTION_FIELD)
      break;
    uint64_t next = run.end + 4 + (uint64_t)load32(record);
    if (next > edge[1].offset || next < edge->offset + 8 ||
        load32(record + FDE_CIE_FIELD) != run.end + FDE_CIE_FIELD - cie ||
        !load32(record + FDE_FUNCTION_FIELD + 4))
      break;
    prefetch_ahead(record);
    *copy = *edge;
    copy++->offset -= run.start;
    run.end = (uint32_t)next;
  }
  graph->edges.count = (uint32_t)(copy - graph->edges.items);
  splitter->run = run;
  return edge;
}

static bool split_records(struct splitter *splitter) {
  const uint8_t *content = splitter->whole.content;
  uint32_t size = (uint32_t)splitter->whole.size;
  const struct edge *edge = block_edges(splitter->graph, &splitter->whole);
  const struct edge *end = edge + splitter->whole.edge_count;
  for (uint32_t offset = 0, next; offset < size; offset = next) {
    prefetch_ahead(content + offset);
    uint32_t length = size - offset < 4 ? 1 : load32(content + offset);
    if ((length && length < 4) || length > size - offset - 4)
      return fail(splitter, offset, "it is truncated, or in the 64-bit form");
    next = offset + length + 4;
    struct record record = {offset, length + 4, edge, edge};
    while (edge < end && edge->offset < next)
      edge++;
    record.edges_end = edge;
    if (!length) /* a terminator */
      continue;
    if (load32(content + offset + FDE_CIE_FIELD) ? !add_fde(splitter, record)
                                                 : !add_cie(splitter, record))
      return false;
    if (splitter->run.count > 1 && splitter->run.end == next && record.edges + 1 == edge) {
      edge = extend_run(splitter, edge, end);
      next = splitter->run.end;
    }
  }
  end_run(splitter);
  return true;
}

bool eh_frame_split(graft_graph *graph, graft_block index) {
  struct splitter splitter = {graph, index, graph->blocks.items[index],
                              .last_cie = {0, GRAFT_NONE}};
  struct cie cies[4];
  VECTOR_START_IN(&splitter.cies, cies);
  struct block *whole = &splitter.whole;
  splitter.first_own = graph->objects.items[whole->object].first_block;
  whole->alignment_log2 = 2;
  whole->flags = 0;
  whole->owner = GRAFT_NONE;
  /* Each FDE that is kept has an edge already, and gains at most one. */
  if (!VECTOR_RESERVE(graph->arena, &graph->edges, 2 * (size_t)whole->edge_count + 1) ||
      !VECTOR_RESERVE(graph->arena, &graph->blocks, whole->edge_count + whole->edge_count / 8 + 8))
    return false;
  tidy_edges(block_edges(graph, whole), &whole->edge_count);
  if (!split_records(&splitter))
    return false;
  graph->blocks.items[index].size = 0;
  graph->blocks.items[index].edge_count = 0;
  return true;
}
