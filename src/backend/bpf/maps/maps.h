/* BPF maps. Programs use values in place, so those lie in the module's memory; keys, links and
 * counters lie outside it. A call that returns an int gives zero or a negative errno value. */
#ifndef GRAFT_BACKEND_BPF_MAPS_MAPS_H
#define GRAFT_BACKEND_BPF_MAPS_MAPS_H

#include "backend/bpf/vm.h"

/* Chains of slots. A link is a slot plus one, or zero at the end. */
struct hash {
  uint32_t *buckets;
  uint32_t *links; /* by slot */
  uint8_t *keys;
  uint32_t mask;
  uint32_t used; /* slots from here on have never been */
  uint32_t free_list;
};

/* A record that would wrap runs on into a second copy of the ring's memory instead. */
struct ring {
  uint32_t *records; /* a queue: size << 2 | record_state */
  uint64_t first_record, next_record;
  uint64_t consumed, produced; /* in bytes, counted as the kernel does */
};

struct graft_bpf_map {
  struct vm *vm;
  const char *name;
  struct btf_map shape;
  graft_bpf_type key_type, value_type;
  uint64_t handle; /* the address of its declaration, by which programs name it */
  uint64_t values;
  uint64_t stride;
  uint32_t cpu_count;

  bool has_lock;
  struct lock lock; /* guards `hash` or `ring` */
  union {
    struct hash hash;
    struct ring ring;
    _Atomic(const graft_bpf_program *) *programs;
  };
};

enum {
  MAP_READ_ONLY_FOR_PROGRAMS = 1 << 7, /* in shape.flags */
  ALL_CPUS = -1,
};

static inline bool map_is_hash(const graft_bpf_map *map) {
  return map->shape.type == GRAFT_BPF_MAP_HASH || map->shape.type == GRAFT_BPF_MAP_PERCPU_HASH;
}

static inline bool map_has_values(const graft_bpf_map *map) {
  return map->shape.type != GRAFT_BPF_MAP_RINGBUF && map->shape.type != GRAFT_BPF_MAP_PROG_ARRAY;
}

static inline bool map_is_per_cpu(const graft_bpf_map *map) {
  return map->shape.type == GRAFT_BPF_MAP_PERCPU_HASH ||
         map->shape.type == GRAFT_BPF_MAP_PERCPU_ARRAY;
}

/* NULL if graft can make such a map; otherwise why not, as words that follow its name. */
const char *map_check_shape(const struct btf_map *shape);
/* The kernel's name for a type that graft lacks; NULL if graft has it. */
const char *map_unsupported_type(uint32_t type);

/* Sets up a map whose name, shape and handle are known, and moves vm->static_end past its values.
 */
bool map_init(graft_bpf_map *map, graft_error **error);
void map_destroy(graft_bpf_map *map);

/* These three need map_has_values. The first gives the value's address, or zero. */
uint64_t map_lookup(graft_bpf_map *map, const void *key, uint32_t cpu);
/* With ALL_CPUS, `value` holds one for each. */
int map_update(graft_bpf_map *map, const void *key, const void *value, uint64_t mode, int cpu);
int map_delete(graft_bpf_map *map, const void *key);

/* hash.c. Hold the map's lock. A slot is GRAFT_NONE if there is none. */
bool hash_init(graft_bpf_map *map);
uint32_t hash_find(const graft_bpf_map *map, const void *key);
uint32_t hash_insert(graft_bpf_map *map, const void *key);
bool hash_remove(graft_bpf_map *map, const void *key);
bool hash_next_key(const graft_bpf_map *map, const void *key, void *next_key);

/* ring.c */
bool ring_init(graft_bpf_map *map);
/* False if the ring is too full. */
bool ring_reserve(graft_bpf_map *map, uint64_t size, struct reservation *reservation);
void ring_finish(const struct reservation *reservation, bool is_kept);
uint64_t ring_query(graft_bpf_map *map, uint64_t question);

#endif
