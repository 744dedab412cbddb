/* BPF maps. Programs use values in place, so those lie in the module's memory, in numbered slots.
 * Keys, links and counters lie outside it. A call that returns an int gives zero or the negative
 * errno value that the kernel would. */
#ifndef GRAFT_BACKEND_BPF_MAPS_MAPS_H
#define GRAFT_BACKEND_BPF_MAPS_MAPS_H

#include "arch/bpf/emit/lookup.h"
#include "backend/bpf/vm.h"

enum {
  MAX_KEY_BYTES = 512,
  MAX_STACK_TRACE_BYTES = 1024 * 8,
  ALL_CPUS = -1,
  MAP_TYPE_ARENA = 33,

  /* In shape.flags. */
  MAP_READ_ONLY_FOR_PROGRAMS = 1 << 7,
  MAP_ANY_SIZE_OF_INNER = 1 << 12,
};

/* How a type of map is built. */
enum map_family {
  FAMILY_NONE, /* it is unsupported, or mocked */
  FAMILY_ARRAY,
  FAMILY_HASH,
  FAMILY_TRIE,
  FAMILY_QUEUE,
  FAMILY_RING,
};

enum map_trait {
  MAP_PER_CPU = 1 << 0,
  MAP_EVICTS = 1 << 1,
  MAP_SPARSE = 1 << 2,         /* a hash that acts as an array whose entries can be absent */
  MAP_HOLDS_PROGRAMS = 1 << 3, /* a value is an index in vm->functions */
  MAP_HOLDS_MAPS = 1 << 4,     /* a value is a handle */
  MAP_PROGRAMS_READ = 1 << 5,  /* bpf_map_lookup_elem takes it */
  MAP_PROGRAMS_WRITE = 1 << 6, /* and so do update and delete */
};

struct hash {
  struct hash_table *table;
  uint8_t *is_used; /* by slot */
  uint32_t first_link, entry_words;
  uint32_t use_offset; /* see struct bpf_lookup */
  uint32_t bucket_shift;
  uint32_t fresh;     /* the slots from here on have never been used */
  uint32_t free_list; /* a link */
  uint32_t hand;      /* the next slot to consider for eviction */
};

struct trie {
  uint8_t *nodes;
  uint32_t node_bytes;
  uint32_t root, fresh, free_list;
  uint32_t count;
};

struct queue {
  uint32_t oldest, count;
};

/* A record that would wrap runs on into a second copy of the ring's memory instead. */
struct ring {
  uint32_t *records; /* a queue: size << 2 | record_state */
  uint32_t capacity;
  uint64_t first_record, next_record;
  uint64_t consumed, produced; /* in bytes, counted as the kernel does */
};

struct graft_bpf_map {
  struct vm *vm;
  const char *name;
  struct btf_map shape;
  graft_bpf_type key_type, value_type;
  uint64_t handle; /* by which programs name it: the address of its declaration, if it has one */
  uint8_t family, traits;

  uint64_t values, values_end;
  uint64_t stride;     /* from one slot to the next */
  uint64_t cpu_stride; /* zero unless it is per-CPU */
  uint32_t cpu_count;

  const graft_bpf_map *inner; /* only a shape and types: what a map of maps is declared to hold */
  struct helper mock;         /* if it has a function */
  _Atomic uint32_t timer_end; /* where a value's bpf_timer ends, once a program has shown that */

  bool has_lock;
  struct lock lock; /* guards changes to the union */
  union {
    struct hash hash;
    struct trie trie;
    struct queue queue;
    struct ring ring;
  };
};

/* ---- types.c ---- */

/* The kernel's name, after BPF_MAP_TYPE_. */
const char *map_type_name(uint32_t type);

/* Sets the family and the traits, and the sizes that a loader would fill in. Returns NULL, or why
 * there can be no such map, as words that follow its name. An unsupported type is no fault. */
const char *map_complete_shape(graft_bpf_map *map);

/* ---- maps.c ---- */

/* The CPUs that a per-CPU map has values for. */
uint32_t vm_cpu_count(const struct vm *vm);

/* Call these two in turn, on a map with a complete shape. The second places its values at *end, and
 * moves that past them. It uses vm->arena and vm->space. */
bool map_init_lock(graft_bpf_map *map, graft_error **error);
bool map_allocate(graft_bpf_map *map, uint64_t *end, graft_error **error);
void map_destroy(graft_bpf_map *map);

/* Call it once all maps are declared. */
bool vm_index_maps(struct vm *vm);

/* NULL if the handle is no map's. */
graft_bpf_map *vm_find_map(const struct vm *vm, uint64_t handle);

/* The declared maps and then those that the host has made, from zero on, and then NULL. */
graft_bpf_map *vm_map_at(const struct vm *vm, size_t index);

/* Whether a map of maps may hold `inner`. */
bool map_can_hold(const graft_bpf_map *outer, const graft_bpf_map *inner);

static inline uint64_t map_value_address(const graft_bpf_map *map, uint32_t slot, uint32_t cpu) {
  return map->values + cpu * map->cpu_stride + slot * map->stride;
}

/* These need a map with keys. The first gives the address of the value on CPU 0, or zero; `is_use`
 * makes an LRU map keep the entry for longer. */
uint64_t map_lookup(graft_bpf_map *map, const void *key, bool is_use);
/* With ALL_CPUS, `value` holds one for each. */
int map_update(graft_bpf_map *map, const void *key, const void *value, uint64_t mode, int cpu);
int map_delete(graft_bpf_map *map, const void *key);
int map_next_key(graft_bpf_map *map, const void *key, void *next_key);

/* The first 4 bytes of a value, read whole. False if the key is absent. */
bool map_lookup_number(graft_bpf_map *map, const void *key, uint32_t *number);

/* For the families. `value` may lie in the map itself. */
void map_write_value(graft_bpf_map *map, uint32_t slot, const uint8_t *value, int cpu, bool is_new);
void map_read_values(const graft_bpf_map *map, uint64_t address, uint8_t *values);

/* The ids of a STACK_TRACE map are below this power of two. */
uint32_t map_stack_id_count(const graft_bpf_map *map);

/* ---- The families. NAME_table_bytes is the memory that NAME_init is then given. ---- */

uint64_t hash_table_bytes(const graft_bpf_map *map);
void hash_init(graft_bpf_map *map, void *memory);
uint64_t hash_lookup(graft_bpf_map *map, const void *key, bool is_use);
int hash_update(graft_bpf_map *map, const void *key, const void *value, uint64_t mode, int cpu);
/* Copies the values out first, unless `values` is NULL. */
int hash_delete(graft_bpf_map *map, const void *key, void *values);
int hash_next_key(graft_bpf_map *map, const void *key, void *next_key);
/* The key in the first used slot from *slot on, which it sets. False if there is none. */
bool hash_key_from(graft_bpf_map *map, uint32_t *slot, void *key);

uint64_t trie_table_bytes(const graft_bpf_map *map);
void trie_init(graft_bpf_map *map, void *memory);
uint64_t trie_lookup(graft_bpf_map *map, const void *key);
int trie_update(graft_bpf_map *map, const void *key, const void *value, uint64_t mode);
int trie_delete(graft_bpf_map *map, const void *key);
int trie_next_key(graft_bpf_map *map, const void *key, void *next_key);

int queue_push(graft_bpf_map *map, const void *value, uint64_t mode);
int queue_take(graft_bpf_map *map, void *value, bool removes);

uint32_t ring_capacity(const graft_bpf_map *map);
uint64_t ring_table_bytes(const graft_bpf_map *map);
void ring_init(graft_bpf_map *map, void *memory);
/* False if the ring is too full. */
bool ring_reserve(graft_bpf_map *map, uint64_t size, struct reservation *reservation);
void ring_finish(const struct reservation *reservation, bool is_kept);
/* Adds one record, of two parts. False if the ring is too full. */
bool ring_add(graft_bpf_map *map, struct bytes head, struct bytes tail);
int ring_take(graft_bpf_map *map, void *record, size_t *room);
uint64_t ring_query(graft_bpf_map *map, uint64_t question);

#endif
