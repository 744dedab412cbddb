/* What all maps share: their memory, finding one by its handle, and the operations by key. */
#include "backend/bpf/maps/maps.h"

#include <errno.h>
#include <sys/sysinfo.h>

enum {
  LONGEST_CPU_QUEUE = 16384
};

uint32_t vm_cpu_count(const struct vm *vm) {
  if (vm->cpu_limit)
    return vm->cpu_limit;
  return vm->options.cpu_count ? vm->options.cpu_count : (uint32_t)get_nprocs();
}

bool map_init_lock(graft_bpf_map *map, graft_error **error) {
  if (map->family == FAMILY_NONE || map->family == FAMILY_ARRAY)
    return true;
  map->has_lock = lock_init(&map->lock, error);
  return map->has_lock;
}

void map_destroy(graft_bpf_map *map) {
  if (map->has_lock)
    lock_destroy(&map->lock);
}

static uint64_t table_bytes(const graft_bpf_map *map) {
  switch (map->family) {
  case FAMILY_HASH:
    return hash_table_bytes(map);
  case FAMILY_TRIE:
    return trie_table_bytes(map);
  case FAMILY_RING:
    return ring_table_bytes(map);
  default:
    return 0;
  }
}

/* For one CPU. A trie has up to one inner node for each entry. */
static uint64_t value_bytes(const graft_bpf_map *map) {
  if (map->family == FAMILY_RING)
    return 2 * (uint64_t)ring_capacity(map);
  uint64_t size = min_u64(map->shape.max_entries * map->stride, UINT32_MAX);
  return map->family == FAMILY_TRIE ? 2 * size : size;
}

bool map_allocate(graft_bpf_map *map, uint64_t *end, graft_error **error) {
  struct vm *vm = map->vm;
  map->cpu_count = map->traits & MAP_PER_CPU ? vm->cpu_limit : 1;
  if (map->family == FAMILY_NONE)
    return true;
  map->stride = align_up(map->shape.value_size, 8);
  map->cpu_stride = map->traits & MAP_PER_CPU ? value_bytes(map) : 0;
  map->values = align_up(*end, CACHE_LINE_BYTES);
  map->values_end = map->values + value_bytes(map) * map->cpu_count;
  uint64_t new_end = align_up(map->values_end, CACHE_LINE_BYTES);
  if (!space_grow(&vm->space, vm->arena.heap, new_end - MEMORY_BASE, error))
    return error_append(error, " (at map '%s')", map->name);
  *end = new_end;

  uint64_t table_size = table_bytes(map);
  if (vm->map_table_bytes + table_size > MAX_STATIC_BYTES)
    return error_set(error, GRAFT_ERROR_UNSUPPORTED,
                     "map '%s' takes the maps' keys and tables past graft's limit of 1 GiB",
                     map->name);
  if (!table_size)
    return true;
  void *table = arena_alloc(&vm->arena, table_size);
  if (!table)
    return false;
  vm->map_table_bytes += table_size;
  if (map->family == FAMILY_HASH)
    hash_init(map, table);
  else if (map->family == FAMILY_TRIE)
    trie_init(map, table);
  else
    ring_init(map, table);
  return true;
}

static uint32_t first_place(const struct vm *vm, uint64_t handle) {
  return (uint32_t)(handle * 0x9e3779b97f4a7c15 >> 40) & vm->map_index_mask;
}

bool vm_index_maps(struct vm *vm) {
  uint32_t size = 1;
  while (size < 4 * vm->maps.count)
    size *= 2;
  vm->map_index_mask = size - 1;
  vm->map_index = (graft_bpf_map **)arena_array(&vm->arena, size, sizeof *vm->map_index, 0);
  if (!vm->map_index)
    return false;
  VECTOR_FOR_EACH (map, &vm->maps) {
    uint32_t place = first_place(vm, (*map)->handle);
    while (vm->map_index[place])
      place = (place + 1) & vm->map_index_mask;
    vm->map_index[place] = *map;
  }
  return true;
}

graft_bpf_map *vm_find_map(const struct vm *vm, uint64_t handle) {
  if (handle < MEMORY_BASE) {
    uint64_t index = (handle - MAP_BASE) / 8;
    return handle % 8 == 0 && index < vm->made_map_count ? vm->made_maps[index] : NULL;
  }
  uint32_t place = first_place(vm, handle);
  while (vm->map_index[place] && vm->map_index[place]->handle != handle)
    place = (place + 1) & vm->map_index_mask;
  return vm->map_index[place];
}

graft_bpf_map *vm_map_at(const struct vm *vm, size_t index) {
  if (index < vm->maps.count)
    return vm->maps.items[index];
  index -= vm->maps.count;
  return index < vm->made_map_count ? vm->made_maps[index] : NULL;
}

/* A value of 4 bytes may name a program, a map or a device that another thread is about to use, so
 * it is written whole. */
static void copy_value(uint8_t *to, const uint8_t *from, size_t size) {
  if (size == 4)
    __atomic_store_n((uint32_t *)(void *)to, load32(from), __ATOMIC_RELEASE);
  else
    memmove(to, from, size);
}

void map_write_value(graft_bpf_map *map, uint32_t slot, const uint8_t *value, int cpu,
                     bool is_new) {
  size_t size = map->shape.value_size;
  if (cpu != ALL_CPUS)
    copy_value(vm_memory(map->vm, map_value_address(map, slot, cpu)), value, size);
  if (cpu != ALL_CPUS && !(is_new && map->cpu_stride))
    return;
  for (uint32_t i = 0; i < map->cpu_count; i++) {
    uint8_t *to = vm_memory(map->vm, map_value_address(map, slot, i));
    if (cpu == ALL_CPUS)
      copy_value(to, value + i * size, size);
    else if (i != (uint32_t)cpu)
      memset(to, 0, size);
  }
}

void map_read_values(const graft_bpf_map *map, uint64_t address, uint8_t *values) {
  size_t size = map->shape.value_size;
  for (uint32_t cpu = 0; cpu < map->cpu_count; cpu++)
    memcpy(values + cpu * size, vm_memory(map->vm, address + cpu * map->cpu_stride), size);
}

uint64_t map_lookup(graft_bpf_map *map, const void *key, bool is_use) {
  if (map->family == FAMILY_HASH)
    return hash_lookup(map, key, is_use);
  if (map->family == FAMILY_TRIE)
    return trie_lookup(map, key);
  uint32_t index = load32(key);
  return index < map->shape.max_entries ? map_value_address(map, index, 0) : 0;
}

bool map_lookup_number(graft_bpf_map *map, const void *key, uint32_t *number) {
  uint64_t address = map_lookup(map, key, false);
  if (address)
    *number = __atomic_load_n((uint32_t *)(void *)vm_memory(map->vm, address), __ATOMIC_ACQUIRE);
  return address;
}

/* The kernel builds these on its arrays of file descriptors. */
static bool is_descriptor_array(const graft_bpf_map *map) {
  return map->shape.type == GRAFT_BPF_MAP_PROG_ARRAY ||
         map->shape.type == GRAFT_BPF_MAP_ARRAY_OF_MAPS ||
         map->shape.type == GRAFT_BPF_MAP_CGROUP_ARRAY;
}

static int update_sparse_array(graft_bpf_map *map, const void *key, const void *value,
                               uint64_t mode) {
  if (is_descriptor_array(map) && mode != GRAFT_BPF_ANY)
    return -EINVAL;
  if (load32(key) >= map->shape.max_entries)
    return -E2BIG;
  if (map->shape.type != GRAFT_BPF_MAP_DEVMAP && map->shape.type != GRAFT_BPF_MAP_CPUMAP)
    return hash_update(map, key, value, mode, 0);
  if (mode == GRAFT_BPF_NOEXIST)
    return -EEXIST;
  if (map->shape.type == GRAFT_BPF_MAP_CPUMAP && load32(value) > LONGEST_CPU_QUEUE)
    return -EOVERFLOW;
  /* No interface, or no room in the CPU's queue, empties the entry. */
  return load32(value) ? hash_update(map, key, value, GRAFT_BPF_ANY, 0) : map_delete(map, key);
}

int map_update(graft_bpf_map *map, const void *key, const void *value, uint64_t mode, int cpu) {
  if (mode > GRAFT_BPF_EXIST || map->shape.type == GRAFT_BPF_MAP_STACK_TRACE)
    return -EINVAL;
  if (map->traits & MAP_SPARSE)
    return update_sparse_array(map, key, value, mode);
  if (map->shape.type == GRAFT_BPF_MAP_DEVMAP_HASH)
    return load32(value) ? hash_update(map, key, value, mode & GRAFT_BPF_NOEXIST, 0) : -EINVAL;
  if (map->family == FAMILY_HASH)
    return hash_update(map, key, value, mode, cpu);
  if (map->family == FAMILY_TRIE)
    return trie_update(map, key, value, mode);
  uint32_t index = load32(key);
  if (index >= map->shape.max_entries)
    return -E2BIG;
  if (mode == GRAFT_BPF_NOEXIST)
    return -EEXIST;
  map_write_value(map, index, value, cpu, false);
  return 0;
}

uint32_t map_stack_id_count(const graft_bpf_map *map) {
  uint32_t count = 1;
  while (count < map->shape.max_entries)
    count *= 2;
  return count;
}

int map_delete(graft_bpf_map *map, const void *key) {
  if (map->family == FAMILY_TRIE)
    return trie_delete(map, key);
  if (map->family != FAMILY_HASH)
    return -EINVAL;
  if (map->shape.type == GRAFT_BPF_MAP_STACK_TRACE && load32(key) >= map_stack_id_count(map))
    return -E2BIG;
  int result = hash_delete(map, key, NULL);
  if (result == 0 || !(map->traits & MAP_SPARSE))
    return result;
  bool is_beyond = load32(key) >= map->shape.max_entries;
  if (is_descriptor_array(map) || map->shape.type == GRAFT_BPF_MAP_REUSEPORT_SOCKARRAY)
    return is_beyond ? -E2BIG : -ENOENT;
  return is_beyond || map->shape.type == GRAFT_BPF_MAP_SOCKMAP ? -EINVAL : 0;
}

int map_next_key(graft_bpf_map *map, const void *key, void *next_key) {
  if (map->family == FAMILY_TRIE)
    return trie_next_key(map, key, next_key);
  if (map->family == FAMILY_HASH && !(map->traits & MAP_SPARSE))
    return hash_next_key(map, key, next_key);
  uint32_t next = key && load32(key) < map->shape.max_entries ? load32(key) + 1 : 0;
  if (next == map->shape.max_entries)
    return -ENOENT;
  store32(next_key, next);
  return 0;
}
