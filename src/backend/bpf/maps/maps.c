#include "backend/bpf/maps/maps.h"

#include "base/options.h"

#include <errno.h>
#include <sys/sysinfo.h>

enum {
  MAX_KEY_BYTES = 512
};

const char *map_unsupported_type(uint32_t type) {
  /* clang-format off */
  static const char names[][24] = {
      "UNSPEC", "", "", "", "PERF_EVENT_ARRAY", "", "", "STACK_TRACE", "CGROUP_ARRAY", "LRU_HASH",
      "LRU_PERCPU_HASH", "LPM_TRIE", "ARRAY_OF_MAPS", "HASH_OF_MAPS", "DEVMAP", "SOCKMAP", "CPUMAP",
      "XSKMAP", "SOCKHASH", "CGROUP_STORAGE", "REUSEPORT_SOCKARRAY", "PERCPU_CGROUP_STORAGE",
      "QUEUE", "STACK", "SK_STORAGE", "DEVMAP_HASH", "STRUCT_OPS", "", "INODE_STORAGE",
      "TASK_STORAGE", "BLOOM_FILTER", "USER_RINGBUF", "CGRP_STORAGE", "ARENA",
  };
  /* clang-format on */
  if (type >= COUNT_OF(names))
    return "UNKNOWN";
  return *names[type] ? names[type] : NULL;
}

const char *map_check_shape(const struct btf_map *shape) {
  if (shape->max_entries == 0)
    return "needs a max_entries above zero";
  if (shape->max_entries > MAX_STATIC_BYTES)
    return "has more than 2^30 entries";
  switch (shape->type) {
  case GRAFT_BPF_MAP_RINGBUF:
    if (shape->key_size || shape->value_size)
      return "is a ring buffer, so it can have no key or value";
    return is_power_of_two(shape->max_entries) && shape->max_entries >= PAGE_BYTES
               ? NULL
               : "needs a max_entries that is a power of two, and at least 4096";
  case GRAFT_BPF_MAP_PROG_ARRAY:
    return shape->key_size == 4 && shape->value_size == 4 ? NULL : "needs 4-byte keys and values";
  case GRAFT_BPF_MAP_ARRAY:
  case GRAFT_BPF_MAP_PERCPU_ARRAY:
    if (shape->key_size != 4)
      return "is an array, so it needs a 4-byte key";
    break;
  default:
    if (shape->key_size == 0 || shape->key_size > MAX_KEY_BYTES)
      return "needs a key of 1 to 512 bytes";
  }
  return shape->value_size ? NULL : "needs a value";
}

/* The most that a map keeps outside the programs' memory. */
static uint64_t table_bytes(const graft_bpf_map *map) {
  uint64_t entries = map->shape.max_entries;
  if (map_is_hash(map))
    return entries * (map->shape.key_size + 3 * sizeof(uint32_t));
  if (map->shape.type == GRAFT_BPF_MAP_RINGBUF)
    return entries / 2;
  return map->shape.type == GRAFT_BPF_MAP_PROG_ARRAY ? entries * sizeof(void *) : 0;
}

bool map_init(graft_bpf_map *map, graft_error **error) {
  struct vm *vm = map->vm;
  uint64_t entries = map->shape.max_entries;
  vm->map_table_bytes += table_bytes(map);
  if (vm->map_table_bytes > MAX_STATIC_BYTES)
    return error_set(error, GRAFT_ERROR_UNSUPPORTED,
                     "map '%s' takes the maps' keys and tables past graft's limit of 1 GiB",
                     map->name);
  if (map_is_per_cpu(map) && !vm->cpu_limit)
    vm->cpu_limit = vm->options.cpu_count ? vm->options.cpu_count : (size_t)get_nprocs();
  map->cpu_count = map_is_per_cpu(map) ? vm->cpu_limit : 1;
  map->stride = align_up(map->shape.value_size, 8);
  map->values = align_up(vm->static_end, 64);
  if (map->shape.type == GRAFT_BPF_MAP_PROG_ARRAY)
    return (map->programs = arena_array(&vm->arena, entries, sizeof *map->programs, 0));

  bool is_ring = map->shape.type == GRAFT_BPF_MAP_RINGBUF;
  uint64_t size = is_ring ? 2 * entries : min_u64(entries * map->stride, MAX_IMAGE_BYTES);
  vm->static_end = map->values + size * map->cpu_count;
  if (!space_grow(&vm->space, vm->arena.heap, vm->static_end - MEMORY_BASE, error))
    return error_append(error, " (at map '%s')", map->name);
  if (!is_ring && !map_is_hash(map))
    return true;
  map->has_lock = lock_init(&map->lock, error);
  return map->has_lock && (is_ring ? ring_init(map) : hash_init(map));
}

void map_destroy(graft_bpf_map *map) {
  if (map->has_lock)
    lock_destroy(&map->lock);
}

static uint64_t value_address(const graft_bpf_map *map, uint32_t slot, uint32_t cpu) {
  return map->values + ((uint64_t)cpu * map->shape.max_entries + slot) * map->stride;
}

static uint32_t array_slot(const graft_bpf_map *map, const void *key) {
  return load32(key) < map->shape.max_entries ? load32(key) : GRAFT_NONE;
}

uint64_t map_lookup(graft_bpf_map *map, const void *key, uint32_t cpu) {
  uint32_t slot = 0;
  if (map_is_hash(map)) {
    lock_take(&map->lock);
    slot = hash_find(map, key);
    lock_release(&map->lock);
  } else {
    slot = array_slot(map, key);
  }
  return slot == GRAFT_NONE ? 0 : value_address(map, slot, cpu);
}

/* `value` may be in the map itself. */
static void write_values(graft_bpf_map *map, uint32_t slot, const uint8_t *value, int cpu,
                         bool is_new) {
  size_t size = map->shape.value_size;
  if (cpu != ALL_CPUS)
    memmove(vm_memory(map->vm, value_address(map, slot, cpu)), value, size);
  for (uint32_t i = 0; i < map->cpu_count && (is_new || cpu == ALL_CPUS); i++) {
    uint8_t *to = vm_memory(map->vm, value_address(map, slot, i));
    if (cpu == ALL_CPUS)
      memmove(to, value + i * size, size);
    else if (i != (uint32_t)cpu)
      memset(to, 0, size);
  }
}

static int update_hash(graft_bpf_map *map, const void *key, const void *value, uint64_t mode,
                       int cpu) {
  uint32_t slot = hash_find(map, key);
  bool is_new = slot == GRAFT_NONE;
  if (mode == (is_new ? GRAFT_BPF_EXIST : GRAFT_BPF_NOEXIST))
    return is_new ? -ENOENT : -EEXIST;
  if (is_new && (slot = hash_insert(map, key)) == GRAFT_NONE)
    return -E2BIG;
  write_values(map, slot, value, cpu, is_new);
  return 0;
}

int map_update(graft_bpf_map *map, const void *key, const void *value, uint64_t mode, int cpu) {
  if (mode > GRAFT_BPF_EXIST)
    return -EINVAL;
  if (map_is_hash(map)) {
    lock_take(&map->lock);
    int result = update_hash(map, key, value, mode, cpu);
    lock_release(&map->lock);
    return result;
  }
  uint32_t slot = array_slot(map, key);
  if (slot == GRAFT_NONE)
    return -E2BIG;
  if (mode == GRAFT_BPF_NOEXIST)
    return -EEXIST;
  write_values(map, slot, value, cpu, false);
  return 0;
}

int map_delete(graft_bpf_map *map, const void *key) {
  if (!map_is_hash(map))
    return -EINVAL;
  lock_take(&map->lock);
  bool was_there = hash_remove(map, key);
  lock_release(&map->lock);
  return was_there ? 0 : -ENOENT;
}

/* ---- For the host ---- */

void graft_bpf_map_get_info(const graft_bpf_map *map, graft_bpf_map_info *info) {
  bool holds_programs = map->shape.type == GRAFT_BPF_MAP_PROG_ARRAY;
  graft_bpf_map_info ours = {
      .name = map->name,
      .type = map->shape.type,
      .key_size = map->shape.key_size,
      .value_size = holds_programs ? sizeof(const graft_bpf_program *) : map->shape.value_size,
      .max_entries = map->shape.max_entries,
      .cpu_count = map->cpu_count,
      .key_type = &map->key_type,
      .value_type = &map->value_type,
  };
  options_write(info, &ours, sizeof ours);
}

int graft_bpf_map_lookup(graft_bpf_map *map, const void *key, void *value) {
  if (map->shape.type == GRAFT_BPF_MAP_RINGBUF)
    return -EINVAL;
  if (map->shape.type == GRAFT_BPF_MAP_PROG_ARRAY) {
    uint32_t slot = array_slot(map, key);
    const graft_bpf_program *program = slot == GRAFT_NONE ? NULL : map->programs[slot];
    memcpy(value, (const void *)&program, sizeof(const graft_bpf_program *));
    return program ? 0 : -ENOENT;
  }
  uint64_t address = map_lookup(map, key, 0);
  size_t size = map->shape.value_size;
  for (uint32_t cpu = 0; address && cpu < map->cpu_count; cpu++)
    memcpy((uint8_t *)value + cpu * size,
           vm_memory(map->vm, address + (value_address(map, 0, cpu) - map->values)), size);
  return address ? 0 : -ENOENT;
}

int graft_bpf_map_update(graft_bpf_map *map, const void *key, const void *value,
                         graft_bpf_update mode) {
  if (map_has_values(map))
    return map_update(map, key, value, mode, ALL_CPUS);
  if (map->shape.type == GRAFT_BPF_MAP_RINGBUF || mode != GRAFT_BPF_ANY)
    return -EINVAL;
  const graft_bpf_program *program = NULL;
  memcpy((void *)&program, value, sizeof(const graft_bpf_program *));
  if (!program || program->vm != map->vm)
    return -EINVAL;
  if (array_slot(map, key) == GRAFT_NONE)
    return -E2BIG;
  map->programs[load32(key)] = program;
  return 0;
}

int graft_bpf_map_delete(graft_bpf_map *map, const void *key) {
  if (map->shape.type != GRAFT_BPF_MAP_PROG_ARRAY)
    return map_delete(map, key);
  if (array_slot(map, key) == GRAFT_NONE)
    return -E2BIG;
  return atomic_exchange(&map->programs[load32(key)], NULL) ? 0 : -ENOENT;
}

int graft_bpf_map_next_key(graft_bpf_map *map, const void *key, void *next_key) {
  if (map->shape.type == GRAFT_BPF_MAP_RINGBUF)
    return -EINVAL;
  if (map_is_hash(map)) {
    lock_take(&map->lock);
    bool has_next = hash_next_key(map, key, next_key);
    lock_release(&map->lock);
    return has_next ? 0 : -ENOENT;
  }
  uint32_t next = key && array_slot(map, key) != GRAFT_NONE ? load32(key) + 1 : 0;
  if (next == map->shape.max_entries)
    return -ENOENT;
  store32(next_key, next);
  return 0;
}
