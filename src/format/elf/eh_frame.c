/* Splits an ELF object's .eh_frame into the blocks that graph/unwind.h describes. Every pointer in
 * it has a relocation, so only the records' lengths and ids need to be parsed. */
#include "format/elf/elf.h"

#include "format/format.h"
#include "graph/describe.h"
#include "graph/unwind.h"

#include <stdlib.h>

struct cie {
  uint32_t offset;
  graft_symbol symbol;
};

struct splitter {
  graft_graph *graph;
  graft_block index;       /* of the whole section */
  graft_block first_own;   /* of the object's blocks */
  VECTOR(struct cie) cies; /* by offset */
  struct cie last_cie;     /* that an FDE pointed at */
  bool ends_with_terminator;
  struct unwind_builder builder;
};

/* The section's edges that lie in one record. Growing the graph's array leaves the old copy in the
 * arena, so these stay readable. */
struct record_edges {
  const struct edge *first, *end;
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
static void sort_edges(struct edge *edges, uint32_t *count) {
  uint32_t sorted = 0;
  for (uint32_t offset = 0;
       sorted < *count && edges[sorted].kind && edges[sorted].offset >= offset;)
    offset = edges[sorted++].offset;
  if (LIKELY(sorted == *count))
    return;
  qsort(edges, *count, sizeof *edges, compare_edges);
  while (*count && edges[*count - 1].kind == GRAFT_EDGE_KEEP_ALIVE)
    --*count;
}

static inline bool copy_edges(struct splitter *splitter, struct unwind_record record,
                              struct record_edges edges) {
  for (const struct edge *edge = edges.first; edge < edges.end; edge++) {
    struct edge copy = *edge;
    copy.offset -= record.input_offset;
    if (!unwind_field_fits(record, copy.offset, splitter->graph->arch->edge_kinds[copy.kind].width))
      return fail(splitter, record.input_offset,
                  "a relocation lies in its header or across its end");
    if (!unwind_add_edge(&splitter->builder, copy))
      return false;
  }
  return true;
}

__attribute__((noinline)) static bool
add_cie(struct splitter *splitter, struct unwind_record record, struct record_edges edges) {
  graft_symbol symbol = unwind_add_cie(&splitter->builder, record);
  splitter->last_cie = (struct cie){record.input_offset, symbol};
  return symbol != GRAFT_NONE && copy_edges(splitter, record, edges) &&
         VECTOR_PUSH(splitter->graph->arena, &splitter->cies, splitter->last_cie);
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

static inline bool add_fde(struct splitter *splitter, struct unwind_record record,
                           struct record_edges edges) {
  graft_graph *graph = splitter->graph;
  uint32_t offset = record.input_offset;
  graft_symbol cie =
      find_cie(splitter, offset + FDE_CIE_FIELD - load32(record.bytes + FDE_CIE_FIELD));
  if (cie == GRAFT_NONE)
    return fail(splitter, offset, "it does not point at a CIE");
  /* With no relocation for its function, an earlier `ld -r` has discarded that. */
  if (edges.first == edges.end || edges.first->offset != offset + FDE_FUNCTION_FIELD)
    return true;

  struct edge start = *edges.first++;
  const struct symbol *function = &graph->symbols.items[start.target];
  size_t width = graph->arch->edge_kinds[start.kind].width;
  if (width < 4 || FDE_FUNCTION_FIELD + 2 * width > record.size)
    return fail(splitter, offset, "it is too short for its function's address and length");
  /* Drop the FDE if an earlier object's copy of the function was chosen. Drop it too if the
   * function is empty: a search by address could find it instead of the next function's. */
  if (function->kind != GRAFT_SYMBOL_DEFINED || function->place < splitter->first_own ||
      !load32(record.bytes + FDE_FUNCTION_FIELD + width))
    return true;
  if (UNLIKELY(function->flags & (GRAFT_SYMBOL_GLOBAL | SYMBOL_IFUNC))) {
    /* A later object may take the name over, but the record describes this code. */
    graft_symbol here = graph_add_anonymous(graph, function->place, function->value);
    if (here == GRAFT_NONE)
      return false;
    start.target = here;
  }
  return unwind_add_fde(&splitter->builder, record, cie, start) &&
         copy_edges(splitter, record, edges);
}

/* The fast path. Most FDEs differ from the one before only in where their function is within its
 * section. This adds such records to the block of `last`, an FDE with one edge. It takes their
 * edges from the start of `rest`, and returns the offset of the first record that is left. */
__attribute__((noinline)) static uint32_t
extend_run(struct splitter *splitter, struct unwind_record last, struct record_edges *rest) {
  graft_graph *graph = splitter->graph;
  const struct block *run = &graph->blocks.items[splitter->builder.block];
  uint32_t first = last.input_offset + last.size;
  uint32_t start = run->input_offset;
  if (start + run->size != first)
    return first;
  /* A record is in the section if it ends by the next edge, so the last edge is left out. */
  size_t most = min_u64(rest->end - rest->first - 1, UINT16_MAX - run->further_fdes);
  struct edge *copy = builder_edge_room(graph, most);
  if (!copy)
    return first;
  const uint8_t *content = last.bytes - last.input_offset;
  graft_symbol section = copy[-1].target;
  uint32_t cie = splitter->last_cie.offset;
  uint32_t offset = first;
  const struct edge *edge = rest->first;
  for (const struct edge *end = edge + most; edge < end; edge++) {
    const uint8_t *record = content + offset;
    if (edge->kind != GRAFT_EDGE_DELTA32 || edge->target != section ||
        edge->offset != offset + FDE_FUNCTION_FIELD)
      break;
    uint64_t next = offset + 4 + (uint64_t)load32(record);
    if (next > edge[1].offset || next < edge->offset + 8 ||
        load32(record + FDE_CIE_FIELD) != offset + FDE_CIE_FIELD - cie ||
        !load32(record + FDE_FUNCTION_FIELD + 4))
      break;
    graph_prefetch_ahead(graph, record);
    *copy = *edge;
    copy++->offset -= start;
    offset = (uint32_t)next;
  }
  unwind_extend_run(&splitter->builder, (uint32_t)(edge - rest->first), offset - first);
  rest->first = edge;
  return offset;
}

static bool split_records(struct splitter *splitter, struct bytes section,
                          struct record_edges all) {
  uint32_t size = (uint32_t)section.size;
  const struct edge *edge = all.first;
  for (uint32_t offset = 0, next; offset < size; offset = next) {
    const uint8_t *bytes = section.data + offset;
    graph_prefetch_ahead(splitter->graph, bytes);
    graph_prefetch_ahead(splitter->graph,
                         splitter->graph->blocks.items + splitter->graph->blocks.count);
    uint32_t length = UNLIKELY(size - offset < 4) ? 1 : load32(bytes);
    if ((length && length < 4) || length > size - offset - 4)
      return fail(splitter, offset, "it is truncated, or in the 64-bit form");
    next = offset + length + 4;
    struct record_edges edges = {edge, edge};
    while (edge < all.end && edge->offset < next)
      edge++;
    edges.end = edge;
    if (!length) {
      splitter->ends_with_terminator = next == size;
      continue;
    }
    struct unwind_record record = {bytes, length + 4, offset};
    bool is_cie = !load32(bytes + FDE_CIE_FIELD);
    if (is_cie ? !add_cie(splitter, record, edges) : !add_fde(splitter, record, edges))
      return false;
    if (GRAFT_FAST_PATHS && splitter->builder.record && edges.first + 1 == edge && edge < all.end) {
      struct record_edges rest = {edge, all.end};
      next = extend_run(splitter, record, &rest);
      edge = rest.first;
    }
  }
  return true;
}

__attribute__((noinline)) static bool split_section(graft_graph *graph, graft_block index,
                                                    bool *ends_with_terminator) {
  struct block whole = graph->blocks.items[index];
  struct splitter splitter = {graph, index, graph->objects.items[whole.object].first_block,
                              .last_cie = {0, GRAFT_NONE}};
  struct cie cies[4];
  VECTOR_START_IN(&splitter.cies, cies);
  unwind_start(&splitter.builder, graph, whole.object, whole.input_name, whole.input_section);
  /* Each FDE that is kept has an edge already, and gains at most one. */
  if (!VECTOR_RESERVE(graph->arena, &graph->edges, 2 * (size_t)whole.edge_count + 2) ||
      !VECTOR_RESERVE(graph->arena, &graph->blocks, whole.edge_count + whole.edge_count / 8 + 8))
    return false;
  struct edge *edges = block_edges(graph, &whole);
  sort_edges(edges, &whole.edge_count);
  if (!split_records(&splitter, (struct bytes){whole.content, whole.size},
                     (struct record_edges){edges, edges + whole.edge_count}))
    return false;
  graph->blocks.items[index].size = 0;
  graph->blocks.items[index].edge_count = 0;
  *ends_with_terminator = splitter.ends_with_terminator;
  return !graph->error;
}

/* ---- Labels in .eh_frame ----
 *
 * Start-up code may bracket the section with labels, and walk the records between them until it
 * meets a length of zero. So a label follows its record into that record's block. If the record was
 * dropped, the label goes to whatever comes next, as with ld. */

/* What one section became. */
struct split {
  graft_block first, end; /* its records' blocks */
  uint64_t size;
  bool ends_with_terminator;
  graft_block tail; /* for labels after its last record */
};

static void move_label(const graft_graph *graph, struct symbol *label, const struct split *split) {
  uint64_t offset = label->value;
  graft_block low = split->first; /* becomes the first block that ends after the offset */
  for (graft_block high = split->end; low < high;) {
    graft_block middle = low + (high - low) / 2;
    const struct block *block = &graph->blocks.items[middle];
    if (block->input_offset + block->size <= offset)
      low = middle + 1;
    else
      high = middle;
  }
  label->place = low < split->end ? low : split->tail;
  label->value = offset - min_u64(offset, graph->blocks.items[label->place].input_offset);
}

/* The block after the records: the section's terminator, or an empty one where that would be. */
static bool add_tail(graft_graph *graph, graft_block index, struct split *split) {
  struct block *tail = builder_add_blocks(graph, 1);
  if (!tail)
    return false;
  *tail = graph->blocks.items[index];
  tail->size = split->ends_with_terminator ? sizeof(uint32_t) : 0;
  tail->input_offset = (uint32_t)(split->size - tail->size);
  tail->content += tail->input_offset;
  tail->alignment_log2 = 2;
  tail->flags = BLOCK_RETAINED;
  split->tail = graph->blocks.count - 1;
  return true;
}

__attribute__((cold)) static bool split_and_move_labels(struct elf_reader *reader) {
  graft_graph *graph = reader->graph;
  graft_block first = graph->objects.items[reader->object].first_block;
  graft_block end = graph->blocks.count;
  struct split *splits = arena_array(graph->arena, end - first, sizeof *splits, 0);
  if (!splits)
    return false;
  VECTOR_FOR_EACH (block, &reader->eh_frames) {
    struct split *split = &splits[*block - first];
    split->first = graph->blocks.count;
    split->size = graph->blocks.items[*block].size;
    if (!split_section(graph, *block, &split->ends_with_terminator))
      return false;
    split->end = graph->blocks.count;
    if (!add_tail(graph, *block, split))
      return false;
  }
  graph->has_unwind_labels = true;
  for (uint32_t i = 1; i < reader->symbol_count; i++) {
    if (reader->symbols[i] == GRAFT_NONE)
      continue;
    struct symbol *label = &graph->symbols.items[reader->symbols[i]];
    if (label->kind == GRAFT_SYMBOL_DEFINED && label->place >= first && label->place < end &&
        splits[label->place - first].tail)
      move_label(graph, label, &splits[label->place - first]);
  }
  return true;
}

bool elf_split_eh_frames(struct elf_reader *reader) {
  if (UNLIKELY(reader->has_unwind_labels))
    return split_and_move_labels(reader);
  if (GRAFT_FAST_PATHS && LIKELY(elf_keep_eh_frame_whole(reader)))
    return true;
  bool ends_with_terminator;
  VECTOR_FOR_EACH (block, &reader->eh_frames)
    if (!split_section(reader->graph, *block, &ends_with_terminator))
      return false;
  return true;
}

__attribute__((cold)) bool format_split_whole_eh_frames(graft_graph *graph) {
  bool ends_with_terminator;
  for (graft_block i = 0, end = graph->blocks.count; i < end; i++) {
    struct block *block = &graph->blocks.items[i];
    if (!is_whole_eh_frame(block))
      continue;
    block->flags &= ~BLOCK_FDE;
    block->further_fdes = 0;
    if (!split_section(graph, i, &ends_with_terminator))
      return false;
  }
  return true;
}
