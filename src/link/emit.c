/* Copying content to its place and fixing it up, a block at a time while it is in the cache. */
#include "graph/describe.h"
#include "link/steps.h"

/* Working memory may have been another module's. Padding may keep what it holds, except where a
 * program walks over it: between a section's bounds, and in the thread-locals' image. */
static void clear_used_memory(struct link *link) {
  struct segment *segments = link->layout.segments;
  for (size_t i = 0; i < PROTECTION_COUNT; i++) {
    const struct segment *segment = &segments[i];
    if (segment->is_zeroed || !segment->size)
      continue;
    if (i == GRAFT_THREAD_DATA && segment->content_size)
      memset(segment->memory, 0, segment->content_size);
    else if (i != GRAFT_THREAD_DATA && segment->size > segment->content_size)
      memset(segment->memory + segment->content_size, 0, segment->size - segment->content_size);
  }
  for (graft_section i = STANDARD_SECTION_COUNT; i < link->graph.sections.count; i++) {
    const struct section *section = &link->graph.sections.items[i];
    const struct segment *segment = &segments[section->protection];
    if (!segment->is_zeroed && section->size && section->protection != GRAFT_THREAD_DATA)
      memset(segment->memory + (section->address - segment->address), 0, section->size);
  }
}

static inline bool note_fde(struct link *link, graft_block index, struct unwind_entry *entry) {
  graft_graph *graph = &link->graph;
  const struct segment *code = &link->layout.segments[GRAFT_CODE];
  const struct block *block = &graph->blocks.items[index];
  const struct edge *edge = block_edges(graph, block);
  *entry = (struct unwind_entry){graph->addresses[edge->target] + (uint64_t)edge->addend,
                                 block->address};
  return entry->function - code->address < code->size ||
         graph_fail_at(graph, GRAFT_ERROR_MALFORMED, index, 0,
                       "the unwind record is for something that is not the link's code");
}

static bool emit_blocks(struct link *link, bool wants_thread_data) {
  graft_graph *graph = &link->graph;
  struct unwind_entry *next_entry = link->layout.unwind_entries;
  for (graft_block i = 0; i < graph->blocks.count; i++) {
    struct block *block = &graph->blocks.items[i];
    prefetch_ahead(block);
    graft_protection protection = block_protection(graph, block);
    if ((block->flags & BLOCK_DEAD) || !block->size ||
        (protection == GRAFT_THREAD_DATA) != wants_thread_data)
      continue;
    const struct segment *segment = &link->layout.segments[protection];
    uint64_t offset = block->address - segment->address;
    if (!block->content) {
      if (!segment->is_zeroed && offset < segment->content_size)
        memset(segment->memory + offset, 0, block->size);
      continue;
    }
    prefetch_ahead(block->content);
    uint8_t *memory = memcpy(segment->memory + offset, block->content, block->size);
    if (block->edge_count && !graph->arch->fix_up(graph, i, memory, &link->layout.tls_runtime))
      return false;
    if ((block->flags & BLOCK_FDE) && !note_fde(link, i, next_entry++))
      return false;
    block->content = memory;
    block->flags |= BLOCK_OWNS_CONTENT;
  }
  return true;
}

static bool emit_thread_data(struct link *link) {
  struct target *target = link->target;
  return !link->layout.segments[GRAFT_THREAD_DATA].size ||
         (emit_blocks(link, true) &&
          (!target->place_thread_data || target->place_thread_data(target, &link->graph)));
}

bool emit(struct link *link) {
  struct layout *layout = &link->layout;
  layout->unwind_entries =
      arena_alloc(link->graph.arena, layout->fde_count * sizeof(struct unwind_entry));
  clear_used_memory(link);
  return layout->unwind_entries && emit_thread_data(link) && emit_blocks(link, false);
}
