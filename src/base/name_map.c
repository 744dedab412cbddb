#include "base/name_map.h"

enum {
  PAGE_BUCKETS = 128,
  FIRST_PAGE_CAPACITY = 4,
};

static struct name_node **bucket_at(const struct name_map *map, size_t index) {
  return &map->pages[index / PAGE_BUCKETS][index % PAGE_BUCKETS];
}

/* A bucket that does not exist yet is still part of the one whose index lacks its top bit. */
static struct name_node **bucket_of(const struct name_map *map, uint32_t hash) {
  size_t index = hash & map->mask;
  return bucket_at(map, index < map->bucket_count ? index : index & (map->mask >> 1));
}

void name_map_insert(struct name_map *map, struct name_node *node) {
  struct name_node **bucket = bucket_of(map, node->name.hash);
  node->next = *bucket;
  *bucket = node;
  map->count++;
}

static bool add_page(struct name_map *map, struct heap *heap, graft_error **error) {
  size_t count = map->bucket_count / PAGE_BUCKETS;
  if (count == map->page_capacity) {
    size_t capacity = max_u64(2 * count, FIRST_PAGE_CAPACITY);
    void *pages = heap_alloc(heap, capacity * sizeof(void *), error);
    if (!pages)
      return false;
    if (count)
      memcpy(pages, (const void *)map->pages, count * sizeof(void *));
    heap_free(heap, (void *)map->pages, count * sizeof(void *));
    map->pages = (struct name_node ***)pages;
    map->page_capacity = capacity;
  }
  map->pages[count] = (struct name_node **)heap_alloc(heap, PAGE_BUCKETS * sizeof(void *), error);
  return map->pages[count] != NULL;
}

static void add_bucket(struct name_map *map) {
  size_t index = map->bucket_count++;
  if (index > map->mask)
    map->mask = 2 * map->mask + 1;
  struct name_node **bucket = bucket_at(map, index);
  *bucket = NULL;
  for (struct name_node **link = bucket_at(map, index & (map->mask >> 1)), *node; (node = *link);) {
    if ((node->name.hash & map->mask) != index) {
      link = &node->next;
      continue;
    }
    *link = node->next;
    node->next = *bucket;
    *bucket = node;
  }
}

/* Two buckets for each name keep the chains as short as a table that doubles has on average. */
bool name_map_reserve(struct name_map *map, struct heap *heap, size_t extra, graft_error **error) {
  while (map->bucket_count < 2 * (map->count + extra)) {
    if (map->bucket_count % PAGE_BUCKETS == 0 && !add_page(map, heap, error))
      return false;
    add_bucket(map);
  }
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
    for (struct name_node *node = *bucket_at(map, i), *next; node; node = next) {
      next = node->next;
      node->next = all;
      all = node;
    }
  }
  for (size_t i = 0; i * PAGE_BUCKETS < map->bucket_count; i++)
    heap_free(heap, (void *)map->pages[i], PAGE_BUCKETS * sizeof(void *));
  heap_free(heap, (void *)map->pages, map->page_capacity * sizeof(void *));
  *map = (struct name_map){0};
  return all;
}
