/* Finding the functions, variables and constants that the parts define. */
#include "feature/reload/plan.h"

#include <stdlib.h>

/* Labels that a compiler makes for its own use. */
static bool is_private_label(const char *name) {
  return after_prefix(name, ".L") || after_prefix(name, "DW.ref.") || strstr(name, "$tlv$init") ||
         (after_prefix(name, "ltmp") && name[4] >= '0' && name[4] <= '9');
}

static enum item_kind kind_of(const graft_graph *graph, const struct symbol *symbol) {
  const struct block *block = &graph->blocks.items[symbol->place];
  switch (block_protection(graph, block)) {
  case GRAFT_CODE:
    return symbol->flags & (GRAFT_SYMBOL_FUNCTION | GRAFT_SYMBOL_GLOBAL) ? ITEM_FUNCTION
                                                                         : ITEM_FIXED;
  case GRAFT_CONSTANTS:
    return ITEM_CONSTANT;
  default:
    return ITEM_VARIABLE;
  }
}

/* Padding is there only to align what follows, which needs no more than its place and size allow.
 */
static uint64_t most_padding_after(const graft_graph *graph, graft_block index) {
  const struct block *block = &graph->blocks.items[index];
  const struct block *next = block + 1;
  if (index + 1 == graph->blocks.count || next->object != block->object ||
      next->input_section != block->input_section)
    return 0;
  uint64_t alignment = (uint64_t)1 << block->alignment_log2;
  while (alignment > 1 &&
         (next->input_offset % alignment || (alignment > next->size && block->alignment_log2 <= 4)))
    alignment /= 2;
  uint64_t padding = 0;
  while (padding + 1 < min_u64(alignment, block->size) &&
         (!block->content || !block->content[block->size - 1 - padding]))
    padding++;
  return padding;
}

static struct size_range size_of(const graft_graph *graph, const struct symbol *symbol) {
  const struct block *block = &graph->blocks.items[symbol->place];
  uint64_t size = min_u64(symbol->size, block->size - symbol->value);
  bool may_be_padded = graph->objects.items[block->object].format == FORMAT_MACHO &&
                       symbol->value + size == block->size;
  uint64_t padding = may_be_padded ? most_padding_after(graph, symbol->place) : 0;
  return (struct size_range){size - min_u64(padding, size), size};
}

static bool add_version(struct plan *plan, graft_symbol index) {
  const graft_graph *graph = plan->graph;
  const struct symbol *symbol = &graph->symbols.items[index];
  if (symbol->kind != GRAFT_SYMBOL_DEFINED || !symbol->name || is_private_label(symbol->name))
    return true;
  const struct block *block = &graph->blocks.items[symbol->place];
  struct part *part = part_of_block(plan, symbol->place);
  enum item_kind kind = kind_of(graph, symbol);
  if (!part || kind == ITEM_FIXED || symbol->value > block->size)
    return true;
  struct size_range size = size_of(graph, symbol);
  bool is_common = strcmp(block->input_name, "COMMON") == 0;
  return VECTOR_PUSH(graph->arena, &plan->versions,
                     (struct version){
                         .name = symbol->name,
                         .part = part,
                         .offset = symbol->value,
                         .size = size,
                         .room = size.most,
                         .symbol = index,
                         .block = symbol->place,
                         .home = index,
                         .body = index,
                         .flags = symbol->flags | (is_common ? GRAFT_SYMBOL_WEAK : 0),
                         .kind = kind,
                     });
}

/* Among aliases, the largest comes first, then a global, and then the first name. */
static int compare_versions(const void *left, const void *right) {
  const struct version *a = left;
  const struct version *b = right;
  if (a->block != b->block)
    return a->block < b->block ? -1 : 1;
  if (a->offset != b->offset)
    return a->offset < b->offset ? -1 : 1;
  if (a->size.most != b->size.most)
    return a->size.most > b->size.most ? -1 : 1;
  if ((a->flags ^ b->flags) & (GRAFT_SYMBOL_GLOBAL | SYMBOL_IFUNC))
    return (a->flags & SYMBOL_IFUNC) || (b->flags & ~a->flags & GRAFT_SYMBOL_GLOBAL) ? 1 : -1;
  return strcmp(a->name, b->name);
}

/* Members of archives have names of their own, so only an input itself is found. */
static bool find_objects(struct plan *plan) {
  const graft_graph *graph = plan->graph;
  plan->part_of_object = (struct part **)arena_array(graph->arena, graph->objects.count + (size_t)1,
                                                     sizeof(void *), 0);
  if (!plan->part_of_object)
    return false;
  graft_object object = 0;
  VECTOR_FOR_EACH (part, &plan->parts) {
    while (graph->objects.items[object].name != part->name)
      object++;
    struct bytes bytes = graph->objects.items[object].bytes;
    part->object = object;
    part->is_from_gcc = memmem(bytes.data, bytes.size, "GCC: (", strlen("GCC: (")) != NULL;
    plan->part_of_object[object] = part;
  }
  return true;
}

bool survey_versions(struct plan *plan) {
  const graft_graph *graph = plan->graph;
  plan->block_count = graph->blocks.count;
  plan->symbol_count = graph->symbols.count;
  plan->runs = arena_array(graph->arena, plan->block_count + (size_t)1, sizeof *plan->runs, 0);
  plan->version_of_symbol = (struct version **)arena_array(
      graph->arena, plan->symbol_count + (size_t)1, sizeof(void *), 0);
  if (!plan->runs || !plan->version_of_symbol || !find_objects(plan) ||
      !VECTOR_RESERVE(graph->arena, &plan->versions, 1))
    return false;
  for (graft_symbol i = 0; i < plan->symbol_count; i++)
    if (!add_version(plan, i))
      return false;
  qsort(plan->versions.items, plan->versions.count, sizeof(struct version), compare_versions);
  VECTOR_FOR_EACH (version, &plan->versions) {
    struct run *run = &plan->runs[version->block];
    if (!run->count++)
      run->first = (uint32_t)(version - plan->versions.items);
    plan->version_of_symbol[version->symbol] = version;
  }
  return true;
}

/* The first of the block's versions that starts at or after `offset`. */
static struct version *first_from(const struct plan *plan, graft_block block, uint64_t offset) {
  struct version *low = first_version_in(plan, block);
  for (struct version *high = end_of_versions_in(plan, block); low < high;) {
    struct version *middle = low + (high - low) / 2;
    if (middle->offset < offset)
      low = middle + 1;
    else
      high = middle;
  }
  return low;
}

struct version *version_at(const struct plan *plan, graft_block block, int64_t offset) {
  struct version *after = first_from(plan, block, (uint64_t)offset + 1);
  if (offset < 0 || after == first_version_in(plan, block))
    return NULL;
  struct version *version = first_from(plan, block, after[-1].offset);
  return (uint64_t)offset - version->offset < max_u64(version->size.most, 1) ? version : NULL;
}
