/* Layout. lay_out gives each block an offset in its section, and each section an offset in its
 * segment. Once the target has placed the segments, assign_addresses gives every section, block and
 * symbol its address. */
#include "link/steps.h"

#include <stdlib.h>

static inline void place_block(graft_graph *graph, struct block *block) {
  struct section *section = &graph->sections.items[block->section];
  uint64_t phase = UNLIKELY(block->flags & BLOCK_KEEPS_PHASE) ? block->input_offset : 0;
  uint64_t mask = ((uint64_t)1 << block->alignment_log2) - 1;
  block->address = section->size + ((phase - section->size) & mask);
  /* The size saturates just past the limit, which lay_out checks, so sums cannot wrap. */
  section->size = min_u64(block->address + block->size, MAX_IMAGE_BYTES + 1);
  if (block->alignment_log2 > section->alignment_log2)
    section->alignment_log2 = block->alignment_log2;
  if (block->content)
    section->content_size = section->size;
}

static int compare_ranks(const void *left, const void *right) {
  const struct ranked_block *a = left;
  const struct ranked_block *b = right;
  if (a->rank != b->rank)
    return a->rank < b->rank ? -1 : 1;
  return (a->block > b->block) - (a->block < b->block);
}

static void place_blocks(graft_graph *graph, struct layout *layout) {
  if (graph->ranked_blocks.count)
    qsort(graph->ranked_blocks.items, graph->ranked_blocks.count, sizeof(struct ranked_block),
          compare_ranks);
  VECTOR_FOR_EACH (ranked, &graph->ranked_blocks) {
    struct block *block = &graph->blocks.items[ranked->block];
    block->flags |= BLOCK_RANKED;
    if (!(block->flags & BLOCK_DEAD))
      place_block(graph, block);
  }
  uint32_t fde_count = 0;
  VECTOR_FOR_EACH (block, &graph->blocks) {
    graph_prefetch_ahead(graph, block);
    if (block->flags & (BLOCK_DEAD | BLOCK_RANKED))
      continue;
    place_block(graph, block);
    fde_count += ((block->flags & BLOCK_FDE) != 0) + block->further_fdes;
  }
  layout->fde_count = fde_count;
}

static inline void place_section(struct section *section, struct layout *layout) {
  struct segment *segment = &layout->segments[section->protection];
  section->address = segment->size;
  if (!(section->size | section->alignment_log2))
    return;
  uint64_t alignment = (uint64_t)1 << section->alignment_log2;
  section->address = align_up(segment->size, alignment);
  segment->size = min_u64(section->address + section->size, MAX_IMAGE_BYTES + 1);
  segment->alignment = max_u64(segment->alignment, alignment);
  if (section->content_size)
    segment->content_size = section->address + section->content_size;
}

/* For each protection, the standard section that the inputs' named sections go just before. The
 * symbols etext and edata, which end .text and .data, then come after those too. */
static const uint8_t named_sections_precede[PROTECTION_COUNT] = {SECTION_TEXT, SECTION_RODATA,
                                                                 SECTION_DATA, SECTION_TDATA};

__attribute__((noinline)) static void
place_named_sections(graft_graph *graph, struct layout *layout, unsigned protection) {
  for (graft_section i = STANDARD_SECTION_COUNT; i < graph->sections.count; i++)
    if (graph->sections.items[i].protection == protection)
      place_section(&graph->sections.items[i], layout);
}

static void place_sections(graft_graph *graph, struct layout *layout) {
  struct section *sections = graph->sections.items;
  struct section *last = layout->puts_stubs_last ? &sections[SECTION_STUBS] : NULL;
  bool is_plain = graph->sections.count == STANDARD_SECTION_COUNT && !last;
  for (struct section *section = sections; section < sections + STANDARD_SECTION_COUNT; section++) {
    if (UNLIKELY(!is_plain)) {
      if (section == &sections[named_sections_precede[section->protection]])
        place_named_sections(graph, layout, section->protection);
      if (section == last)
        continue;
    }
    place_section(section, layout);
  }
  if (UNLIKELY(last))
    place_section(last, layout);
}

__attribute__((noinline)) static void forget_layout(graft_graph *graph, struct layout *layout) {
  VECTOR_FOR_EACH (section, &graph->sections)
    section->size = section->content_size = 0;
  memset(layout->segments, 0, sizeof layout->segments);
}

bool lay_out(graft_graph *graph, struct layout *layout) {
  if (layout->is_done)
    forget_layout(graph, layout);
  layout->is_done = true;
  place_blocks(graph, layout);
  for (size_t i = 0; i < PROTECTION_COUNT; i++)
    layout->segments[i].alignment = 1;
  place_sections(graph, layout);
  layout->far_size = graph->sections.items[SECTION_LARGE_BSS].size;
  for (size_t i = 0; i < PROTECTION_COUNT; i++)
    if (layout->segments[i].size > MAX_IMAGE_BYTES)
      return error_set(&graph->error, GRAFT_ERROR_UNSUPPORTED,
                       "the link's sections add up to more than 1 TiB, which is graft's limit");
  return true;
}

bool assign_addresses(graft_graph *graph, const struct layout *layout) {
  const struct section *sections = graph->sections.items;
  /* Symbols find their blocks' addresses in this array, which is an eighth of the blocks' size and
   * so stays in the cache. */
  uint64_t *block_addresses = arena_alloc(graph->arena, graph->blocks.count * sizeof(uint64_t));
  uint64_t *address = arena_alloc(graph->arena, graph->symbols.count * sizeof *address);
  if (!address || !block_addresses)
    return false;
  graph->addresses = address;
  VECTOR_FOR_EACH (section, &graph->sections)
    section->address += layout->segments[section->protection].address;
  VECTOR_FOR_EACH (block, &graph->blocks) {
    graph_prefetch_ahead(graph, block);
    block->address += sections[block->section].address;
    block_addresses[block - graph->blocks.items] = block->address;
  }
  VECTOR_FOR_EACH (symbol, &graph->symbols) {
    graph_prefetch_ahead(graph, symbol);
    if (LIKELY(symbol->kind == GRAFT_SYMBOL_DEFINED))
      *address++ = block_addresses[symbol->place] + symbol->value;
    else if (UNLIKELY(symbol->kind == GRAFT_SYMBOL_BOUNDARY))
      *address++ = sections[symbol->place].address + symbol->value * sections[symbol->place].size;
    else
      *address++ = symbol->value;
  }
  return true;
}
