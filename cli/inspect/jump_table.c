#include "inspect/jump_table.h"

#include <stdlib.h>
#include <string.h>

static int compare_places(const void *left, const void *right) {
  const struct place *a = left;
  const struct place *b = right;
  return a->block != b->block ? COMPARE(a->block, b->block) : COMPARE(a->offset, b->offset);
}

static bool is_code(const struct view *view, struct place place) {
  return place.block != GRAFT_NONE && protection_of(view, place.block) == GRAFT_CODE;
}

place_list find_table_starts(const struct view *view) {
  place_list starts = {0};
  for (graft_block i = 0; i < view->block_count; i++) {
    if (protection_of(view, i) != GRAFT_CODE)
      continue;
    for (uint32_t j = 0; j < view->blocks[i].info.edge_count; j++) {
      struct place place = edge_destination(view, i, &view->blocks[i].edges[j]);
      if (place.block != GRAFT_NONE && !is_code(view, place))
        LIST_ADD(&starts, place);
    }
  }
  if (starts.count)
    qsort(starts.items, starts.count, sizeof *starts.items, compare_places);
  return starts;
}

static bool starts_function(const struct view *view, struct place place) {
  graft_symbol symbol = symbol_at(view, place);
  return symbol != GRAFT_NONE && view->symbols[symbol].offset == place.offset &&
         (view->symbols[symbol].flags & GRAFT_SYMBOL_FUNCTION);
}

/* An entry that is relative to its table is written as relative to itself, with an addend that
 * makes up the difference. */
static struct place entry_destination(const struct view *view, const graft_edge *entry,
                                      uint64_t table_offset) {
  struct place place = place_of(view, entry->target, entry->addend);
  if (entry->kind == GRAFT_EDGE_DELTA32)
    place.offset -= entry->offset - table_offset;
  return place;
}

place_list read_jump_table(const struct view *view, place_list starts, struct place start) {
  place_list targets = {0};
  if (start.block == GRAFT_NONE || is_code(view, start) || proxy_kind(view, start.block))
    return targets;
  const struct view_block *block = &view->blocks[start.block];
  struct place next = start;
  bool has_label = false; /* or else it is a table of functions */
  for (uint32_t i = first_edge_from(view, start.block, start.offset); i < block->info.edge_count;
       i++) {
    const graft_edge *entry = &block->edges[i];
    if (entry->kind == GRAFT_EDGE_SUBTRAHEND || entry->kind == GRAFT_EDGE_KEEP_ALIVE)
      continue;
    struct place target = entry_destination(view, entry, start.offset);
    if (entry->offset != next.offset || !is_code(view, target))
      break;
    if (targets.count && bsearch(&next, starts.items, starts.count, sizeof next, compare_places))
      break;
    LIST_ADD(&targets, target);
    has_label |= !starts_function(view, target);
    next.offset += entry->kind == GRAFT_EDGE_POINTER64 ? sizeof(uint64_t) : sizeof(uint32_t);
  }
  return has_label ? targets : (place_list){0};
}

place_list read_inline_table(const struct view *view, struct place start, uint64_t function_start) {
  const graft_block_info *block = &view->blocks[start.block].info;
  place_list targets = {0};
  int32_t distance;
  for (uint64_t at = start.offset; at < block->length && block->length - at >= sizeof distance;
       at += sizeof distance) {
    memcpy(&distance, block->content + at, sizeof distance);
    if (distance > 0 || (uint64_t)-(int64_t)distance >= start.offset - function_start)
      break;
    LIST_ADD(&targets, (struct place){start.block, start.offset + distance});
  }
  return targets;
}
