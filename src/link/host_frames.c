/* Unwind records that a host has added to ".eh_frame" as plain blocks.
 *
 * Each FDE is copied into the form that graph/unwind.h describes, so that it is registered like an
 * object's. The host's block stays as it is: it holds the CIEs, and the host may have symbols in it
 * that it passes to __register_frame itself. */
#include "base/sort.h"
#include "graph/describe.h"
#include "graph/unwind.h"
#include "link/steps.h"

struct host_record {
  graft_block block;
  struct unwind_record record;
  const struct edge *edges, *edges_end; /* those that lie in it, by offset */
};

static bool fail(graft_graph *graph, const struct host_record *fde, const char *why) {
  return graph_fail_at(graph, GRAFT_ERROR_USAGE, fde->block, fde->record.input_offset,
                       "cannot register the host's unwind record: %s", why);
}

static int compare_edges(const void *left, const void *right) {
  const struct edge *a = left;
  const struct edge *b = right;
  return (a->offset > b->offset) - (a->offset < b->offset);
}

/* Takes the edge at that offset in the record, if it is the next one. */
static const struct edge *take_edge(struct host_record *fde, uint32_t field) {
  bool is_there =
      fde->edges < fde->edges_end && fde->edges->offset == fde->record.input_offset + field;
  return is_there ? fde->edges++ : NULL;
}

static graft_symbol find_cie(graft_graph *graph, struct host_record *fde,
                             const struct edge *to_cie) {
  graft_block block = fde->block;
  uint64_t offset = (uint64_t)fde->record.input_offset + FDE_CIE_FIELD -
                    load32(fde->record.bytes + FDE_CIE_FIELD);
  if (to_cie) {
    const struct symbol *target = &graph->symbols.items[to_cie->target];
    bool is_usable =
        to_cie->kind == GRAFT_EDGE_BACK_DELTA32 && target->kind == GRAFT_SYMBOL_DEFINED;
    block = is_usable ? target->place : fde->block;
    offset = is_usable ? target->value - (uint64_t)to_cie->addend : UINT64_MAX;
  }
  const struct block *holder = &graph->blocks.items[block];
  if (holder->section == SECTION_EH_FRAME && holder->content &&
      range_fits(offset, FDE_FUNCTION_FIELD, holder->size) &&
      !load32(holder->content + offset + FDE_CIE_FIELD))
    return graph_add_anonymous(graph, block, offset);
  fail(graph, fde, "it does not point at a CIE");
  return GRAFT_NONE;
}

static bool copy_record(graft_graph *graph, struct host_record *fde) {
  const struct edge *to_cie = take_edge(fde, FDE_CIE_FIELD);
  if (!to_cie && !load32(fde->record.bytes + FDE_CIE_FIELD))
    return true; /* a CIE */
  const struct edge *to_function = take_edge(fde, FDE_FUNCTION_FIELD);
  if (!to_function || graph->symbols.items[to_function->target].kind != GRAFT_SYMBOL_DEFINED)
    return fail(graph, fde, "it has no edge to a function in the link");
  struct edge start = *to_function;
  struct symbol function = graph->symbols.items[start.target];
  if (!range_fits(FDE_FUNCTION_FIELD, 2 * graph->arch->edge_kinds[start.kind].width,
                  fde->record.size))
    return fail(graph, fde, "it is too short for its function's address and length");

  graft_symbol cie = find_cie(graph, fde, to_cie);
  start.target = graph_add_anonymous(graph, function.place, function.value);
  struct unwind_builder builder;
  unwind_start(&builder, graph, GRAFT_NONE, ".eh_frame", 0);
  if (graph->error || !unwind_add_fde(&builder, fde->record, cie, start))
    return false;
  for (const struct edge *edge = fde->edges; edge < fde->edges_end; edge++) {
    struct edge copy = *edge;
    copy.offset -= fde->record.input_offset;
    if (!unwind_field_fits(fde->record, copy.offset, graph->arch->edge_kinds[copy.kind].width))
      return fail(graph, fde, "an edge lies in its header or across its end");
    if (!unwind_add_edge(&builder, copy))
      return false;
  }
  return true;
}

static bool copy_records(graft_graph *graph, graft_block index) {
  struct block block = graph->blocks.items[index];
  struct edge *edges = arena_array(graph->arena, block.edge_count + 1, sizeof *edges, 0);
  if (!edges)
    return false;
  struct edge *end = edges;
  for (uint32_t i = 0; i < block.edge_count; i++)
    if (block_edges(graph, &block)[i].kind != GRAFT_EDGE_KEEP_ALIVE)
      *end++ = block_edges(graph, &block)[i];
  sort_items(edges, (size_t)(end - edges), sizeof *edges, compare_edges);

  struct host_record next = {index, .edges_end = edges};
  for (uint64_t offset = 0; block.content && offset < block.size; offset += next.record.size) {
    uint64_t room = block.size - offset;
    uint64_t length = room < sizeof(uint32_t) ? room : load32(block.content + offset);
    next.record = (struct unwind_record){block.content + offset,
                                         (uint32_t)(length + sizeof(uint32_t)), (uint32_t)offset};
    if (length + sizeof(uint32_t) > room || (length && length < sizeof(uint32_t)))
      return fail(graph, &next, "it is truncated, or in the 64-bit form");
    next.edges = next.edges_end;
    while (next.edges_end < end && next.edges_end->offset < offset + next.record.size)
      next.edges_end++;
    if (length && !copy_record(graph, &next))
      return false;
  }
  return true;
}

bool register_host_frames(graft_graph *graph) {
  VECTOR_FOR_EACH (block, &graph->host_unwind_blocks)
    if (!copy_records(graph, *block))
      return false;
  graph->host_unwind_blocks.count = 0;
  return true;
}
