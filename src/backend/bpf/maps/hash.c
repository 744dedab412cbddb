/* The keys of a hash map. A key keeps its slot, and so its value's address, until it is removed. */
#include "backend/bpf/maps/maps.h"
#include "base/name.h"

bool hash_init(graft_bpf_map *map) {
  struct arena *arena = &map->vm->arena;
  size_t entries = map->shape.max_entries, buckets = 1;
  while (buckets < entries)
    buckets *= 2;
  map->hash = (struct hash){.mask = buckets - 1};
  return (map->hash.keys = arena_alloc(arena, entries * map->shape.key_size)) &&
         (map->hash.links = arena_alloc(arena, entries * sizeof(uint32_t))) &&
         (map->hash.buckets = arena_array(arena, buckets, sizeof(uint32_t), 0));
}

static uint8_t *key_in(const graft_bpf_map *map, uint32_t slot) {
  return map->hash.keys + (size_t)slot * map->shape.key_size;
}

static uint32_t bucket_of(const graft_bpf_map *map, const void *key) {
  size_t size = map->shape.key_size;
  char padded[4] = {0}; /* name_hash reads the NUL after a short name */
  if (size < sizeof padded)
    key = memcpy(padded, key, size);
  /* Unkeyed, so that a map lists its entries in the same order each time. */
  return name_hash(key, size, 0) & map->hash.mask;
}

/* The link that leads to the key, or the zero that ends its chain. */
static uint32_t *link_to(const graft_bpf_map *map, const void *key) {
  uint32_t *link = &map->hash.buckets[bucket_of(map, key)];
  while (*link && memcmp(key_in(map, *link - 1), key, map->shape.key_size) != 0)
    link = &map->hash.links[*link - 1];
  return link;
}

uint32_t hash_find(const graft_bpf_map *map, const void *key) {
  return *link_to(map, key) - 1;
}

uint32_t hash_insert(graft_bpf_map *map, const void *key) {
  struct hash *hash = &map->hash;
  if (!hash->free_list && hash->used == map->shape.max_entries)
    return GRAFT_NONE;
  uint32_t slot = hash->free_list ? hash->free_list - 1 : hash->used++;
  if (hash->free_list)
    hash->free_list = hash->links[slot];
  /* Another thread can change `key`, so the bucket is that of the copy. */
  uint32_t *bucket =
      &hash->buckets[bucket_of(map, memcpy(key_in(map, slot), key, map->shape.key_size))];
  hash->links[slot] = *bucket;
  *bucket = slot + 1;
  return slot;
}

bool hash_remove(graft_bpf_map *map, const void *key) {
  struct hash *hash = &map->hash;
  uint32_t *link = link_to(map, key), removed = *link;
  if (!removed)
    return false;
  *link = hash->links[removed - 1];
  hash->links[removed - 1] = hash->free_list;
  hash->free_list = removed;
  return true;
}

bool hash_next_key(const graft_bpf_map *map, const void *key, void *next_key) {
  const struct hash *hash = &map->hash;
  uint32_t slot = key ? hash_find(map, key) : GRAFT_NONE;
  uint32_t next = slot == GRAFT_NONE ? 0 : hash->links[slot];
  for (uint32_t i = slot == GRAFT_NONE ? 0 : bucket_of(map, key) + 1; !next && i <= hash->mask; i++)
    next = hash->buckets[i];
  if (next)
    memcpy(next_key, key_in(map, next - 1), map->shape.key_size);
  return next;
}
