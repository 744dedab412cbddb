#include "session/object_map.h"

struct code_range {
  uint64_t start, end;
  graft_object object;
  uint32_t name; /* an offset in the text */
};

/* One allocation: this header, the ranges, and the text of the objects' names. */
struct object_map {
  size_t bytes;
  uint32_t count;
  struct code_range ranges[];
};

typedef VECTOR(struct code_range) range_vector;

/* Blocks of one object that only padding separates share a range. */
static bool collect_ranges(graft_graph *graph, range_vector *ranges) {
  VECTOR_FOR_EACH (block, &graph->blocks) {
    if (block_protection(graph, block) != GRAFT_CODE || block->object == GRAFT_NONE ||
        (block->flags & BLOCK_DEAD) || !block->size)
      continue;
    struct code_range *last = ranges->count ? &ranges->items[ranges->count - 1] : NULL;
    struct code_range range = {block->address, block->address + block->size, block->object, 0};
    if (last && last->object == range.object &&
        range.start == align_up(last->end, (uint64_t)1 << block->alignment_log2))
      last->end = range.end;
    else if (!VECTOR_PUSH(graph->arena, ranges, range))
      return false;
  }
  return true;
}

static bool starts_object(const range_vector *ranges, uint32_t index) {
  return !index || ranges->items[index].object != ranges->items[index - 1].object;
}

struct object_map *object_map_build(graft_graph *graph, struct heap *heap) {
  range_vector ranges = {0};
  if (!collect_ranges(graph, &ranges))
    return NULL;
  size_t bytes = sizeof(struct object_map) + ranges.count * sizeof *ranges.items;
  for (uint32_t i = 0; i < ranges.count; i++)
    if (starts_object(&ranges, i))
      bytes += strlen(graph->objects.items[ranges.items[i].object].name) + 1;
  struct object_map *map = heap_alloc(heap, bytes, &graph->error);
  if (!map)
    return NULL;
  *map = (struct object_map){bytes, ranges.count};
  char *text = (char *)(map->ranges + map->count);
  size_t used = 0;
  size_t name = 0;
  for (uint32_t i = 0; i < ranges.count; i++) {
    if (starts_object(&ranges, i)) {
      name = used;
      used = (size_t)(stpcpy(text + used, graph->objects.items[ranges.items[i].object].name) + 1 -
                      text);
    }
    map->ranges[i] = ranges.items[i];
    map->ranges[i].name = (uint32_t)name;
  }
  return map;
}

const char *object_map_find(const struct object_map *map, uint64_t address) {
  for (uint32_t i = 0; map && i < map->count; i++)
    if (address >= map->ranges[i].start && address < map->ranges[i].end)
      return (const char *)(map->ranges + map->count) + map->ranges[i].name;
  return NULL;
}

void object_map_free(struct object_map *map, struct heap *heap) {
  if (UNLIKELY(map))
    heap_free(heap, map, map->bytes);
}
