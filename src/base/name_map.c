#include "base/name_map.h"

static struct name_node **bucket_of(const struct name_map *map, uint32_t hash) {
  return &map->buckets[hash & (map->bucket_count - 1)];
}

void name_map_insert(struct name_map *map, struct name_node *node) {
  struct name_node **bucket = bucket_of(map, node->name.hash);
  node->next = *bucket;
  *bucket = node;
  map->count++;
}

bool name_map_reserve(struct name_map *map, struct heap *heap, size_t extra, graft_error **error) {
  if (map->count + extra <= map->bucket_count)
    return true;
  struct name_map grown = {.bucket_count = 64};
  while (grown.bucket_count < map->count + extra)
    grown.bucket_count *= 2;
  grown.buckets =
      (struct name_node **)heap_alloc_zeroed(heap, grown.bucket_count * sizeof(void *), error);
  if (!grown.buckets)
    return false;
  for (struct name_node *node = name_map_free(map, heap), *next; node; node = next) {
    next = node->next;
    name_map_insert(&grown, node);
  }
  *map = grown;
  return true;
}

void name_map_remove(struct name_map *map, struct name_node *node) {
  struct name_node **link = bucket_of(map, node->name.hash);
  while (*link != node)
    link = &(*link)->next;
  *link = node->next;
  map->count--;
}

struct name_node *name_map_find(const struct name_map *map, struct name name) {
  if (!map->count)
    return NULL;
  struct name_node *node = *bucket_of(map, name.hash);
  while (node && !name_equals(node->name, name))
    node = node->next;
  return node;
}

struct name_node *name_map_free(struct name_map *map, struct heap *heap) {
  struct name_node *all = NULL;
  for (size_t i = 0; i < map->bucket_count; i++) {
    for (struct name_node *node = map->buckets[i], *next; node; node = next) {
      next = node->next;
      node->next = all;
      all = node;
    }
  }
  heap_free(heap, (void *)map->buckets, map->bucket_count * sizeof(void *));
  *map = (struct name_map){0};
  return all;
}
