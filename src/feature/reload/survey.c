/* Finding the functions, variables and constants that the units define. */
#include "feature/reload/plan.h"

#include <stdlib.h>

/* Labels that a compiler makes for its own use. */
static bool is_private_label(const char *name) {
  return after_prefix(name, ".L") || after_prefix(name, "DW.ref.") || strstr(name, "$tlv$init") ||
         (after_prefix(name, "ltmp") && name[4] >= '0' && name[4] <= '9');
}

static enum record_kind kind_of(const graft_graph *graph, const struct symbol *symbol) {
  const struct block *block = &graph->blocks.items[symbol->place];
  switch (block_protection(graph, block)) {
  case GRAFT_CODE:
    return symbol->flags & (GRAFT_SYMBOL_FUNCTION | GRAFT_SYMBOL_GLOBAL) ? KIND_FUNCTION
                                                                         : KIND_FIXED;
  case GRAFT_CONSTANTS:
    return KIND_CONSTANT;
  default:
    return KIND_VARIABLE;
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
  bool may_be_padded = graph->objects.items[block->object].format != FORMAT_ELF &&
                       symbol->value + size == block->size;
  uint64_t padding = may_be_padded ? most_padding_after(graph, symbol->place) : 0;
  return (struct size_range){size - min_u64(padding, size), size};
}

static bool add_definition(struct plan *plan, graft_symbol index) {
  const graft_graph *graph = plan->graph;
  const struct symbol *symbol = &graph->symbols.items[index];
  if (symbol->kind != GRAFT_SYMBOL_DEFINED || !symbol->name || is_private_label(symbol->name))
    return true;
  const struct block *block = &graph->blocks.items[symbol->place];
  struct unit_update *update = update_of_block(plan, symbol->place);
  enum record_kind kind = kind_of(graph, symbol);
  if (!update || kind == KIND_FIXED || symbol->value > block->size)
    return true;
  struct size_range size = size_of(graph, symbol);
  bool is_common = strcmp(block->input_name, "COMMON") == 0;
  return VECTOR_PUSH(graph->arena, &plan->definitions,
                     (struct definition){
                         .name = symbol->name,
                         .update = update,
                         .offset = symbol->value,
                         .size = size,
                         .room = size.most,
                         .symbol = index,
                         .block = symbol->place,
                         .permanent = index,
                         .content = index,
                         .flags = symbol->flags | (is_common ? GRAFT_SYMBOL_WEAK : 0),
                         .kind = kind,
                     });
}

/* Among aliases, the largest comes first, then a global, and then the first name. */
static int compare_definitions(const void *left, const void *right) {
  const struct definition *a = left;
  const struct definition *b = right;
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

bool survey_definitions(struct plan *plan) {
  const graft_graph *graph = plan->graph;
  plan->block_count = graph->blocks.count;
  plan->symbol_count = graph->symbols.count;
  plan->runs = arena_array(graph->arena, plan->block_count + (size_t)1, sizeof *plan->runs, 0);
  plan->definition_of_symbol = (struct definition **)arena_array(
      graph->arena, plan->symbol_count + (size_t)1, sizeof(void *), 0);
  if (!plan->runs || !plan->definition_of_symbol ||
      !VECTOR_RESERVE(graph->arena, &plan->definitions, 1))
    return false;
  for (graft_symbol i = 0; i < plan->symbol_count; i++)
    if (!add_definition(plan, i))
      return false;
  qsort(plan->definitions.items, plan->definitions.count, sizeof(struct definition),
        compare_definitions);
  VECTOR_FOR_EACH (definition, &plan->definitions) {
    struct run *run = &plan->runs[definition->block];
    if (!run->count++)
      run->first = (uint32_t)(definition - plan->definitions.items);
    plan->definition_of_symbol[definition->symbol] = definition;
    if (!numbering_of(definition->name, graph->arena, &definition->numbering))
      return false;
    definition->stem_hash = hash_text(definition->numbering.stem);
  }
  return true;
}

/* The first of the block's definitions that starts at or after `offset`. */
static struct definition *first_from(const struct plan *plan, graft_block block, uint64_t offset) {
  struct definition *low = first_definition_in(plan, block);
  for (struct definition *high = end_of_definitions_in(plan, block); low < high;) {
    struct definition *middle = low + (high - low) / 2;
    if (middle->offset < offset)
      low = middle + 1;
    else
      high = middle;
  }
  return low;
}

struct definition *definition_at(const struct plan *plan, graft_block block, int64_t offset) {
  struct definition *after = first_from(plan, block, (uint64_t)offset + 1);
  if (offset < 0 || after == first_definition_in(plan, block))
    return NULL;
  struct definition *definition = after - 1;
  if (definition > first_definition_in(plan, block) && definition[-1].offset == definition->offset)
    definition = first_from(plan, block, definition->offset); /* the first of its aliases */
  return (uint64_t)offset - definition->offset < max_u64(definition->size.most, 1) ? definition
                                                                                   : NULL;
}
