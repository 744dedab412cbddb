/* The types of map, and the shapes that each can have. */
#include "backend/bpf/maps/maps.h"

enum {
  /* What a declaration may leave to its loader. */
  DEFAULT_ENTRIES = 4096,
  DEFAULT_RING_BYTES = 1 << 20,
  DEFAULT_STACK_DEPTH = 127,

  SMALLEST_RING_BYTES = 4096,
  LONGEST_PREFIX_BYTES = 256,

  PLAIN = MAP_PROGRAMS_READ | MAP_PROGRAMS_WRITE,
  TARGETS = MAP_SPARSE | MAP_PROGRAMS_READ,
};

/* By the kernel's numbers. */
static const struct {
  char name[22];
  uint8_t family, traits;
} types[] = {
    {"UNSPEC", FAMILY_NONE, 0},
    {"HASH", FAMILY_HASH, PLAIN},
    {"ARRAY", FAMILY_ARRAY, PLAIN},
    {"PROG_ARRAY", FAMILY_HASH, MAP_SPARSE | MAP_HOLDS_PROGRAMS},
    {"PERF_EVENT_ARRAY", FAMILY_RING, 0},
    {"PERCPU_HASH", FAMILY_HASH, PLAIN | MAP_PER_CPU},
    {"PERCPU_ARRAY", FAMILY_ARRAY, PLAIN | MAP_PER_CPU},
    {"STACK_TRACE", FAMILY_HASH, 0},
    {"CGROUP_ARRAY", FAMILY_HASH, MAP_SPARSE},
    {"LRU_HASH", FAMILY_HASH, PLAIN | MAP_EVICTS},
    {"LRU_PERCPU_HASH", FAMILY_HASH, PLAIN | MAP_EVICTS | MAP_PER_CPU},
    {"LPM_TRIE", FAMILY_TRIE, PLAIN},
    {"ARRAY_OF_MAPS", FAMILY_HASH, MAP_SPARSE | MAP_HOLDS_MAPS | MAP_PROGRAMS_READ},
    {"HASH_OF_MAPS", FAMILY_HASH, MAP_HOLDS_MAPS | MAP_PROGRAMS_READ},
    {"DEVMAP", FAMILY_HASH, TARGETS},
    {"SOCKMAP", FAMILY_HASH, TARGETS | MAP_PROGRAMS_WRITE},
    {"CPUMAP", FAMILY_HASH, TARGETS},
    {"XSKMAP", FAMILY_HASH, TARGETS},
    {"SOCKHASH", FAMILY_HASH, PLAIN},
    {"CGROUP_STORAGE", FAMILY_NONE, 0},
    {"REUSEPORT_SOCKARRAY", FAMILY_HASH, MAP_SPARSE},
    {"PERCPU_CGROUP_STORAGE", FAMILY_NONE, 0},
    {"QUEUE", FAMILY_QUEUE, 0},
    {"STACK", FAMILY_QUEUE, 0},
    {"SK_STORAGE", FAMILY_NONE, 0},
    {"DEVMAP_HASH", FAMILY_HASH, MAP_PROGRAMS_READ},
    {"STRUCT_OPS", FAMILY_NONE, 0},
    {"RINGBUF", FAMILY_RING, 0},
    {"INODE_STORAGE", FAMILY_NONE, 0},
    {"TASK_STORAGE", FAMILY_NONE, 0},
    {"BLOOM_FILTER", FAMILY_NONE, 0},
    {"USER_RINGBUF", FAMILY_RING, 0},
    {"CGRP_STORAGE", FAMILY_NONE, 0},
    {"ARENA", FAMILY_NONE, 0},
    {"INSN_ARRAY", FAMILY_NONE, 0},
};

const char *map_type_name(uint32_t type) {
  return type < COUNT_OF(types) ? types[type].name : "UNKNOWN";
}

static void fill_in_sizes(graft_bpf_map *map) {
  struct btf_map *shape = &map->shape;
  if (shape->type == GRAFT_BPF_MAP_PERF_EVENT_ARRAY) {
    shape->max_entries = shape->max_entries ? shape->max_entries : vm_cpu_count(map->vm);
  } else if (map->family == FAMILY_RING) {
    /* libbpf rounds the size up to a power of two of whole pages. */
    uint32_t wanted = shape->max_entries ? shape->max_entries : DEFAULT_RING_BYTES;
    for (shape->max_entries = SMALLEST_RING_BYTES; shape->max_entries < wanted;)
      shape->max_entries *= 2;
  } else if (!shape->max_entries) {
    shape->max_entries = DEFAULT_ENTRIES;
  }
  if (shape->type == GRAFT_BPF_MAP_STACK_TRACE && !shape->value_size)
    shape->value_size = DEFAULT_STACK_DEPTH * sizeof(uint64_t);
  if ((map->traits & MAP_HOLDS_MAPS) && !shape->value_size)
    shape->value_size = 4;
}

static const char *check_key(const graft_bpf_map *map) {
  uint32_t size = map->shape.key_size, type = map->shape.type;
  if (map->family == FAMILY_QUEUE)
    return size ? "is a queue or a stack, so it can have no key" : NULL;
  if (map->family == FAMILY_TRIE)
    return size > 4 && size <= 4 + LONGEST_PREFIX_BYTES
               ? NULL
               : "needs a key of a 4-byte prefix length and 1 to 256 bytes of data";
  if (map->family == FAMILY_ARRAY || (map->traits & MAP_SPARSE))
    return size == 4 ? NULL : "is an array, so it needs a 4-byte key";
  if (type == GRAFT_BPF_MAP_STACK_TRACE || type == GRAFT_BPF_MAP_DEVMAP_HASH)
    return size == 4 ? NULL : "needs a 4-byte key";
  return size && size <= MAX_KEY_BYTES ? NULL : "needs a key of 1 to 512 bytes";
}

static const char *check_value(const graft_bpf_map *map) {
  uint32_t size = map->shape.value_size;
  switch (map->shape.type) {
  case GRAFT_BPF_MAP_PROG_ARRAY:
  case GRAFT_BPF_MAP_ARRAY_OF_MAPS:
  case GRAFT_BPF_MAP_HASH_OF_MAPS:
  case GRAFT_BPF_MAP_CGROUP_ARRAY:
  case GRAFT_BPF_MAP_XSKMAP:
    return size == 4 ? NULL : "needs 4-byte values";
  case GRAFT_BPF_MAP_DEVMAP:
  case GRAFT_BPF_MAP_DEVMAP_HASH:
  case GRAFT_BPF_MAP_CPUMAP:
  case GRAFT_BPF_MAP_SOCKMAP:
  case GRAFT_BPF_MAP_SOCKHASH:
  case GRAFT_BPF_MAP_REUSEPORT_SOCKARRAY:
    return size == 4 || size == 8 ? NULL : "needs values of 4 or 8 bytes";
  case GRAFT_BPF_MAP_STACK_TRACE:
    return size % 8 == 0 && size <= MAX_STACK_TRACE_BYTES
               ? NULL
               : "needs values of up to 1024 addresses of 8 bytes";
  default:
    return size ? NULL : "needs a value";
  }
}

const char *map_complete_shape(graft_bpf_map *map) {
  uint32_t type = map->shape.type;
  if (type >= COUNT_OF(types) || types[type].family == FAMILY_NONE || map->mock.function)
    return NULL;
  map->family = types[type].family;
  map->traits = types[type].traits;
  if (map->shape.max_entries > MAX_STATIC_BYTES)
    return "has more than 2^30 entries";
  fill_in_sizes(map);
  /* A ring may name the type of its records, which only helps to show them. */
  if (map->family == FAMILY_RING)
    return NULL;
  const char *fault = check_key(map);
  return fault ? fault : check_value(map);
}

bool map_can_hold(const graft_bpf_map *outer, const graft_bpf_map *inner) {
  if (inner->vm != outer->vm || (inner->traits & (MAP_HOLDS_MAPS | MAP_HOLDS_PROGRAMS)))
    return false;
  if (!outer->inner)
    return true;
  const struct btf_map *wanted = &outer->inner->shape, *given = &inner->shape;
  bool needs_same_size = inner->family == FAMILY_ARRAY && !(wanted->flags & MAP_ANY_SIZE_OF_INNER);
  if (needs_same_size && given->max_entries != wanted->max_entries)
    return false;
  return given->type == wanted->type && given->key_size == wanted->key_size &&
         given->value_size == wanted->value_size && given->flags == wanted->flags;
}
