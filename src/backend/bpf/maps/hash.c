/* Hash maps. A key keeps its slot, and so its value's address, until it is removed. Writers hold
 * the map's lock. Readers take none; arch/bpf/emit/lookup.h tells how, and lays the table out.
 *
 * An LRU map evicts by the clock algorithm: a use sets a flag in the entry, and a hand goes round
 * the slots, clearing flags, until it finds an entry that has none. */
#include "backend/bpf/maps/maps.h"

#include <errno.h>

#define ACQUIRE(place) __atomic_load_n(&(place), __ATOMIC_ACQUIRE)
#define RELEASE(place, value) __atomic_store_n(&(place), value, __ATOMIC_RELEASE)

/* A copy, since another thread can change a key that lies in the program's memory. */
struct key {
  uint32_t count;
  uint32_t words[MAX_KEY_BYTES / 4];
};

/* A key that is not first in its chain costs a mispredicted branch, so a small table has spare
 * buckets. */
static uint32_t bucket_bits(const graft_bpf_map *map) {
  uint64_t entries = map->shape.max_entries, for_each = entries <= 1 << 16 ? 2 : 1;
  if (entries <= 1 << 12)
    for_each = 4;
  uint32_t bits = 1;
  while ((uint64_t)1 << bits < for_each * entries)
    bits++;
  return bits;
}

static uint32_t key_end(const graft_bpf_map *map) {
  return sizeof(struct hash_entry) + 4 * key_word_count(map->shape.key_size);
}

static uint32_t entry_bytes(const graft_bpf_map *map) {
  return key_end(map) + (map->traits & MAP_EVICTS ? 4 : 0);
}

static uint64_t entries_offset(const graft_bpf_map *map) {
  return sizeof(struct hash_table) + (sizeof(uint32_t) << bucket_bits(map));
}

uint64_t hash_table_bytes(const graft_bpf_map *map) {
  return entries_offset(map) + (uint64_t)map->shape.max_entries * (entry_bytes(map) + 1);
}

__attribute__((cold)) void hash_init(graft_bpf_map *map, void *memory) {
  map->hash = (struct hash){
      .table = memset(memory, 0, entries_offset(map)),
      .is_used = (uint8_t *)memory + hash_table_bytes(map) - map->shape.max_entries,
      .first_link = 1U << bucket_bits(map),
      .entry_words = entry_bytes(map) / 4,
      .use_offset = map->traits & MAP_EVICTS ? key_end(map) : 0,
      .bucket_shift = 64 - bucket_bits(map),
  };
  map->hash.table->multiplier = 0x9e3779b97f4a7c15;
}

static inline void read_key(const graft_bpf_map *map, const uint8_t *bytes, struct key *key) {
  uint32_t size = map->shape.key_size;
  key->count = key_word_count(size);
  if (size < 4) {
    key->words[0] = 0;
    for (uint32_t i = 0; i < size; i++)
      key->words[0] |= (uint32_t)bytes[i] << 8 * i;
    return;
  }
  for (uint32_t i = 0; i < key->count; i++)
    key->words[i] = load32(bytes + key_word_offset(size, i));
}

static struct hash_entry *entry_at(const struct hash *hash, uint32_t link) {
  return (struct hash_entry *)&hash->table->buckets[link];
}

static uint32_t link_of(const struct hash *hash, uint32_t slot) {
  return hash->first_link + slot * hash->entry_words;
}

static uint32_t slot_of(const struct hash *hash, uint32_t link) {
  return (link - hash->first_link) / hash->entry_words;
}

static uint8_t *use_flag(const struct hash *hash, uint32_t link) {
  return (uint8_t *)entry_at(hash, link) + hash->use_offset;
}

static uint32_t *bucket_of(const struct hash *hash, const uint32_t *words, uint32_t count) {
  return &hash->table->buckets[hash_bucket(hash->table, hash->bucket_shift, words, count)];
}

static inline bool has_key(const struct hash_entry *entry, const struct key *key) {
  for (uint32_t i = 0; i < key->count; i++)
    if (ACQUIRE(entry->words[i]) != key->words[i])
      return false;
  return true;
}

/* The link to the key's entry, or zero. */
static inline uint32_t find(const struct hash *hash, const struct key *key) {
  uint32_t link = ACQUIRE(*bucket_of(hash, key->words, key->count));
  while (link && !has_key(entry_at(hash, link), key))
    link = ACQUIRE(entry_at(hash, link)->next);
  return link;
}

uint64_t hash_lookup(graft_bpf_map *map, const void *bytes, bool is_use) {
  const struct hash *hash = &map->hash;
  struct key key;
  read_key(map, bytes, &key);
  uint32_t removals = ACQUIRE(hash->table->removals), link = find(hash, &key);
  if (UNLIKELY(ACQUIRE(hash->table->removals) != removals)) {
    lock_take(&map->lock);
    link = find(hash, &key);
    lock_release(&map->lock);
  }
  if (!link)
    return 0;
  if (is_use && hash->use_offset)
    RELEASE(*use_flag(hash, link), 1);
  return entry_at(hash, link)->value;
}

static void remove_entry(graft_bpf_map *map, uint32_t link) {
  struct hash *hash = &map->hash;
  struct hash_entry *entry = entry_at(hash, link);
  uint32_t *place = bucket_of(hash, entry->words, key_word_count(map->shape.key_size));
  while (*place != link)
    place = &entry_at(hash, *place)->next;
  /* In this order: a reader that still reaches the entry must see the count change. */
  RELEASE(*place, entry->next);
  RELEASE(hash->table->removals, hash->table->removals + 1);
  RELEASE(entry->next, hash->free_list);
  hash->free_list = link;
  hash->is_used[slot_of(hash, link)] = false;
}

/* Of a full map. Readers may set flags again, so the hand goes round at most once. */
static void evict(graft_bpf_map *map) {
  struct hash *hash = &map->hash;
  for (uint32_t passed = 0;; passed++) {
    uint32_t link = link_of(hash, hash->hand);
    hash->hand = (hash->hand + 1) % map->shape.max_entries;
    if (!ACQUIRE(*use_flag(hash, link)) || passed == map->shape.max_entries) {
      remove_entry(map, link);
      return;
    }
    RELEASE(*use_flag(hash, link), 0);
  }
}

/* A link, or zero if the map is full. */
static uint32_t take_entry(graft_bpf_map *map) {
  struct hash *hash = &map->hash;
  if (!hash->free_list && hash->fresh < map->shape.max_entries) {
    uint32_t slot = hash->fresh++;
    entry_at(hash, link_of(hash, slot))->value = map_value_address(map, slot, 0);
    return link_of(hash, slot);
  }
  if (!hash->free_list && (map->traits & MAP_EVICTS))
    evict(map);
  uint32_t link = hash->free_list;
  if (link)
    hash->free_list = entry_at(hash, link)->next;
  return link;
}

static int insert(graft_bpf_map *map, const struct key *key, const void *value, int cpu) {
  struct hash *hash = &map->hash;
  uint32_t link = take_entry(map);
  if (!link)
    return -E2BIG;
  struct hash_entry *entry = entry_at(hash, link);
  uint32_t *bucket = bucket_of(hash, key->words, key->count), slot = slot_of(hash, link);
  map_write_value(map, slot, value, cpu, true);
  hash->is_used[slot] = true;
  for (uint32_t i = 0; i < key->count; i++)
    RELEASE(entry->words[i], key->words[i]);
  if (hash->use_offset)
    RELEASE(*use_flag(hash, link), 0);
  RELEASE(entry->next, *bucket);
  RELEASE(*bucket, link);
  return 0;
}

int hash_update(graft_bpf_map *map, const void *bytes, const void *value, uint64_t mode, int cpu) {
  struct hash *hash = &map->hash;
  struct key key;
  read_key(map, bytes, &key);
  lock_take(&map->lock);
  uint32_t link = find(hash, &key);
  int result = 0;
  if (!link) {
    result = mode == GRAFT_BPF_EXIST ? -ENOENT : insert(map, &key, value, cpu);
  } else if (mode == GRAFT_BPF_NOEXIST) {
    result = -EEXIST;
  } else {
    map_write_value(map, slot_of(hash, link), value, cpu, false);
    if (hash->use_offset)
      RELEASE(*use_flag(hash, link), 1);
  }
  lock_release(&map->lock);
  return result;
}

int hash_delete(graft_bpf_map *map, const void *bytes, void *values) {
  struct key key;
  read_key(map, bytes, &key);
  lock_take(&map->lock);
  uint32_t link = find(&map->hash, &key);
  if (link && values)
    map_read_values(map, entry_at(&map->hash, link)->value, values);
  if (link)
    remove_entry(map, link);
  lock_release(&map->lock);
  return link ? 0 : -ENOENT;
}

/* Hold the lock. */
static bool copy_key_from(const graft_bpf_map *map, uint32_t *slot, uint8_t *key) {
  const struct hash *hash = &map->hash;
  const uint8_t *used =
      *slot < hash->fresh ? memchr(hash->is_used + *slot, true, hash->fresh - *slot) : NULL;
  if (!used)
    return false;
  *slot = used - hash->is_used;
  uint32_t size = map->shape.key_size;
  const struct hash_entry *entry = entry_at(hash, link_of(hash, *slot));
  for (uint32_t i = 0; i < key_word_count(size); i++)
    memcpy(key + key_word_offset(size, i), &entry->words[i], min_u64(size, 4));
  return true;
}

__attribute__((cold)) bool hash_key_from(graft_bpf_map *map, uint32_t *slot, void *key) {
  lock_take(&map->lock);
  bool is_found = copy_key_from(map, slot, key);
  lock_release(&map->lock);
  return is_found;
}

__attribute__((cold)) int hash_next_key(graft_bpf_map *map, const void *bytes, void *next_key) {
  struct key key;
  if (bytes)
    read_key(map, bytes, &key);
  lock_take(&map->lock);
  uint32_t link = bytes ? find(&map->hash, &key) : 0;
  uint32_t slot = link ? slot_of(&map->hash, link) + 1 : 0;
  bool has_next = copy_key_from(map, &slot, next_key);
  lock_release(&map->lock);
  return has_next ? 0 : -ENOENT;
}
