/* Copying each block's content to working memory and applying its edges. Both are done for one
 * block before the next, while its bytes are in the cache. */
#include "base/parallel.h"
#include "graph/describe.h"
#include "graph/unwind.h"
#include "link/copy.h"
#include "link/steps.h"

/* Working memory may still hold an unloaded module's bytes, so this clears the zero fill. It clears
 * padding only where a program may read it: in a named section, which the program may walk from
 * __start_X to __stop_X, and in the thread-locals' initial image. */
static void clear_used_memory(struct link *link) {
  struct segment *segments = link->layout.segments;
  for (size_t i = 0; i < PROTECTION_COUNT; i++) {
    const struct segment *segment = &segments[i];
    if (segment->is_zeroed || !segment->size)
      continue;
    if (i == GRAFT_THREAD_DATA && segment->content_size && !link->layout.has_emitted_thread_data)
      memset(segment->memory, 0, segment->content_size);
    else if (i != GRAFT_THREAD_DATA && segment->size > segment->content_size)
      memset(segment->memory + segment->content_size, 0, segment->size - segment->content_size);
  }
  for (graft_section i = STANDARD_SECTION_COUNT; UNLIKELY(i < link->graph.sections.count); i++) {
    const struct section *section = &link->graph.sections.items[i];
    const struct segment *segment = &segments[section->protection];
    if (!segment->is_zeroed && section->size && section->protection != GRAFT_THREAD_DATA)
      memset(segment->memory + (section->address - segment->address), 0, section->size);
  }
}

__attribute__((cold)) static bool fail_not_code(graft_graph *graph, graft_block index,
                                                uint64_t record) {
  return graph_fail_at(graph, GRAFT_ERROR_MALFORMED, index, record,
                       "the unwind record is for something that is not the link's code");
}

/* As finish_fdes, for an .eh_frame section that was kept whole. No record has moved within it, so
 * the FDEs' CIE pointers need no change. */
static inline bool list_fdes(graft_graph *graph, const struct segment *code, graft_block index,
                             struct unwind_entry **entries) {
  const struct block *block = &graph->blocks.items[index];
  const struct edge *edge = block_edges(graph, block);
  /* Copies, which no store below can alias. */
  const uint64_t *addresses = graph->addresses;
  uint64_t code_start = code->address, code_size = code->size, start = block->address;
  struct unwind_entry *entry = *entries;
  for (struct unwind_entry *end = *entries += 1 + block->further_fdes; entry < end; edge++) {
    uint64_t function = addresses[edge->target] + (uint64_t)edge->addend;
    uint64_t record = edge->offset - FDE_FUNCTION_FIELD;
    if (function - code_start >= code_size)
      return fail_not_code(graph, index, record);
    *entry++ = (struct unwind_entry){function, start + record};
  }
  return true;
}

/* Appends an unwind_entry to *entries for each FDE of a block that has been fixed up. Only the
 * first FDE has an edge to the CIE, so this also writes the CIE pointers of the others. */
static inline bool finish_fdes(graft_graph *graph, const struct segment *code, graft_block index,
                               uint8_t *memory, struct unwind_entry **entries) {
  const struct block *block = &graph->blocks.items[index];
  const struct edge *edge = block_edges(graph, block);
  const struct edge *end = edge + block->edge_count;
  if (GRAFT_FAST_PATHS && LIKELY(is_whole_eh_frame(block)))
    return list_fdes(graph, code, index, entries);
  /* Copies, which no store below can alias. */
  const uint64_t *addresses = graph->addresses;
  uint64_t code_start = code->address, code_size = code->size, start = block->address;
  struct unwind_entry *entry = *entries;
  *entries += 1 + block->further_fdes;
  uint32_t to_cie = load32(memory + FDE_CIE_FIELD);
  uint64_t record = 0;
  for (uint32_t left = block->further_fdes;; left--) {
    uint64_t function = addresses[edge->target] + (uint64_t)edge->addend;
    if (function - code_start >= code_size)
      return fail_not_code(graph, index, record);
    *entry++ = (struct unwind_entry){function, start + record};
    if (!left)
      return true;
    uint64_t field = record + 4 + load32(memory + record) + FDE_FUNCTION_FIELD;
    do
      edge++;
    while (edge < end && edge->offset != field);
    if (edge == end)
      return graph_fail_at(graph, GRAFT_ERROR_PASS, index, 0,
                           "a pass has changed the lengths or the edges of unwind records");
    /* Taken from the edge, so that the next round need not wait for this record's length. */
    record = edge->offset - FDE_FUNCTION_FIELD;
    store32(memory + record + FDE_CIE_FIELD, to_cie + (uint32_t)record);
  }
}

/* Touches the pages that a long block will be written to. Zeroed memory is left out: it may have no
 * pages yet, and reading it first would then double the faults. */
static inline void prefetch_output_pages(const graft_graph *graph, const struct segment *segment,
                                         struct bytes output) {
  if (graph_should_touch_pages(graph, output) && !segment->is_zeroed)
    touch_bytes(output, PAGE_BYTES);
}

static inline bool write_block(graft_graph *graph, graft_block index, uint8_t *memory,
                               const struct layout *layout) {
  enum {
    LONG_BLOCK = 4 << 10
  };
  const struct block *block = &graph->blocks.items[index];
  const struct tls_runtime *tls = &layout->tls_runtime;
  if (GRAFT_FAST_PATHS && UNLIKELY(block->size >= MUCH_CODE))
    VECTOR_FOR_EACH (raw, &graph->raw_relocations)
      if (raw->block == index)
        return write_with_raw_relocations(graph, raw, memory, layout);
  if (GRAFT_FAST_PATHS && UNLIKELY(block->size >= LONG_BLOCK) && graph->arch->copy_and_fix_up)
    return graph->arch->copy_and_fix_up(graph, index, memory, tls);
  copy_content(memory, block->content, block->size, graph->prefetch_distance);
  return !block->edge_count || graph->arch->fix_up(graph, index, memory, tls);
}

/* Returns the first block that fails, or else blocks.end. */
static graft_block emit_blocks(graft_graph *graph, const struct layout *layout,
                               struct portion blocks, bool wants_thread_data,
                               struct unwind_entry *next_entry) {
  for (graft_block i = blocks.first; i < blocks.end; i++) {
    struct block *block = &graph->blocks.items[i];
    graph_prefetch_ahead(graph, block);
    graft_protection protection = block_protection(graph, block);
    if ((block->flags & BLOCK_DEAD) || !block->size ||
        (protection == GRAFT_THREAD_DATA) != wants_thread_data)
      continue;
    const struct segment *segment = &layout->segments[protection];
    uint64_t offset = block->address - segment->address;
    if (!block->content) {
      if (!segment->is_zeroed && offset < segment->content_size)
        memset(segment->memory + offset, 0, block->size);
      continue;
    }
    graph_prefetch_ahead(graph, block->content);
    if (UNLIKELY(block->size > PREFETCH_DISTANCE) && i + 1 < blocks.end && block[1].content)
      prefetch_start((struct bytes){block[1].content, block[1].size});
    uint8_t *memory = segment->memory + offset;
    prefetch_output_pages(graph, segment, (struct bytes){memory, block->size});
    if (!write_block(graph, i, memory, layout))
      return i;
    if ((block->flags & BLOCK_FDE) &&
        !finish_fdes(graph, &layout->segments[GRAFT_CODE], i, memory, &next_entry))
      return i;
    block->content = memory;
    block->flags |= BLOCK_OWNS_CONTENT;
  }
  return blocks.end;
}

static bool emit_all_blocks(struct link *link, bool wants_thread_data) {
  struct portion all = {.end = link->graph.blocks.count};
  return emit_blocks(&link->graph, &link->layout, all, wants_thread_data,
                     link->layout.unwind_entries) == all.end;
}

/* ---- On many threads ---- */

enum {
  PORTIONS = 256
};

struct shared_emit {
  graft_graph *muted;
  const struct layout *layout;
  uint32_t first_fde[PORTIONS + 1];
  struct portion rest[PORTIONS]; /* from the block that failed on; empty if none did */
};

static void count_fdes(void *context, struct portion portion) {
  struct shared_emit *shared = context;
  const struct block *blocks = shared->muted->blocks.items;
  uint32_t count = 0;
  for (const struct block *block = blocks + portion.first; block < blocks + portion.end; block++)
    if ((block->flags & (BLOCK_FDE | BLOCK_DEAD)) == BLOCK_FDE && block->size)
      count += 1 + block->further_fdes;
  shared->first_fde[portion.number + 1] = count;
}

static void emit_portion(void *context, struct portion portion) {
  struct shared_emit *shared = context;
  portion.first = emit_blocks(shared->muted, shared->layout, portion, false,
                              shared->layout->unwind_entries + shared->first_fde[portion.number]);
  shared->rest[portion.number] = portion;
}

static bool emit_in_parallel(struct link *link) {
  graft_graph *graph = &link->graph;
  struct shared_emit shared = {graph_muted_copy(graph), &link->layout, {0}, {{0}}};
  uint32_t step = graph->blocks.count / PORTIONS + 1;
  if (!shared.muted)
    return false;
  parallel_for(graph->workers, graph->blocks.count, step, count_fdes, &shared);
  for (size_t i = 0; i < PORTIONS; i++)
    shared.first_fde[i + 1] += shared.first_fde[i];
  parallel_for(graph->workers, graph->blocks.count, step, emit_portion, &shared);
  /* The first block that failed fails again, and this time says why. */
  for (const struct portion *rest = shared.rest; rest < shared.rest + PORTIONS; rest++)
    if (emit_blocks(graph, &link->layout, *rest, false, link->layout.unwind_entries) != rest->end)
      return false;
  return true;
}

/* ---- The whole link ---- */

static bool emit_thread_data(struct link *link) {
  struct target *target = link->target;
  return LIKELY(!link->layout.segments[GRAFT_THREAD_DATA].size) ||
         link->layout.has_emitted_thread_data ||
         (emit_all_blocks(link, true) &&
          (!target->place_thread_data || target->place_thread_data(target->context, &link->graph)));
}

static bool thread_data_needs_unbound(const graft_graph *graph) {
  VECTOR_FOR_EACH (block, &graph->blocks) {
    if (block_protection(graph, block) != GRAFT_THREAD_DATA)
      continue;
    for (uint32_t i = 0; i < block->edge_count; i++)
      if (graph->addresses[block_edges(graph, block)[i].target] == UNBOUND_ADDRESS)
        return true;
  }
  return false;
}

bool link_emit_thread_data_early(struct link *link) {
  const struct segment *segment = &link->layout.segments[GRAFT_THREAD_DATA];
  if (segment->size && (link->passes.count || thread_data_needs_unbound(&link->graph)))
    return true;
  if (segment->content_size)
    memset(segment->memory, 0, segment->content_size);
  link->layout.has_emitted_thread_data = emit_thread_data(link);
  return link->layout.has_emitted_thread_data;
}

bool emit(struct link *link) {
  struct layout *layout = &link->layout;
  layout->unwind_entries =
      arena_alloc(link->graph.arena, layout->fde_count * sizeof(struct unwind_entry));
  clear_used_memory(link);
  if (!layout->unwind_entries || !emit_thread_data(link))
    return false;
  return UNLIKELY(link->graph.workers) ? emit_in_parallel(link) : emit_all_blocks(link, false);
}
