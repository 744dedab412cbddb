/* The calls of <graft/bpf.h> that take a map. */
#include "backend/bpf/maps/maps.h"
#include "base/options.h"

#include <errno.h>

enum {
  MAX_MADE_MAPS = 1 << 16
};

static bool holds_pointers(const graft_bpf_map *map) {
  return map->traits & (MAP_HOLDS_PROGRAMS | MAP_HOLDS_MAPS);
}

/* Zero if the map has keys and values; otherwise what an operation on those gives. */
static int check_has_keys(const graft_bpf_map *map) {
  if (map->family == FAMILY_NONE)
    return -EOPNOTSUPP;
  return map->family == FAMILY_RING || map->family == FAMILY_QUEUE ? -EINVAL : 0;
}

void graft_bpf_map_get_info(const graft_bpf_map *map, graft_bpf_map_info *info) {
  graft_bpf_map_info ours = {
      .name = map->name,
      .type = map->shape.type,
      .key_size = map->shape.key_size,
      .value_size = holds_pointers(map) ? sizeof(void *) : map->shape.value_size,
      .max_entries = map->shape.max_entries,
      .cpu_count = map->cpu_count,
      .key_type = &map->key_type,
      .value_type = &map->value_type,
      .type_name = map_type_name(map->shape.type),
      .flags = map->shape.flags,
      .is_supported = map->family != FAMILY_NONE,
  };
  options_write(info, &ours, sizeof ours);
}

/* A program can overwrite the number that stands for a pointer, so it is checked. */
static int look_up_pointer(graft_bpf_map *map, const void *key, void *value) {
  const struct vm *vm = map->vm;
  const void *pointer = NULL;
  uint32_t number = 0;
  if (map_lookup_number(map, key, &number)) {
    if (map->traits & MAP_HOLDS_MAPS)
      pointer = vm_find_map(vm, number);
    else if (number < vm->functions.count)
      pointer = &vm->functions.items[number];
  }
  memcpy(value, (const void *)&pointer, sizeof pointer);
  return pointer ? 0 : -ENOENT;
}

int graft_bpf_map_lookup(graft_bpf_map *map, const void *key, void *value) {
  if (map->family == FAMILY_QUEUE)
    return queue_take(map, value, false);
  if (check_has_keys(map))
    return check_has_keys(map);
  if (holds_pointers(map))
    return look_up_pointer(map, key, value);
  uint64_t address = map_lookup(map, key, false);
  if (address)
    map_read_values(map, address, value);
  return address ? 0 : -ENOENT;
}

static int update_pointer(graft_bpf_map *map, const void *key, const void *value, uint64_t mode) {
  const void *pointer = NULL;
  memcpy((void *)&pointer, value, sizeof pointer);
  if (!pointer)
    return -EINVAL;
  uint32_t number = 0;
  if (map->traits & MAP_HOLDS_MAPS) {
    const graft_bpf_map *inner = pointer;
    if (!map_can_hold(map, inner))
      return -EINVAL;
    number = inner->handle;
  } else {
    const graft_bpf_program *program = pointer;
    if (program->vm != map->vm)
      return -EINVAL;
    number = program - map->vm->functions.items;
  }
  return map_update(map, key, &number, mode, 0);
}

int graft_bpf_map_update(graft_bpf_map *map, const void *key, const void *value,
                         graft_bpf_update mode) {
  if (map->family == FAMILY_QUEUE)
    return queue_push(map, value, mode);
  if (check_has_keys(map))
    return check_has_keys(map);
  return holds_pointers(map) ? update_pointer(map, key, value, mode)
                             : map_update(map, key, value, mode, ALL_CPUS);
}

int graft_bpf_map_delete(graft_bpf_map *map, const void *key) {
  return check_has_keys(map) ? check_has_keys(map) : map_delete(map, key);
}

int graft_bpf_map_next_key(graft_bpf_map *map, const void *key, void *next_key) {
  return check_has_keys(map) ? check_has_keys(map) : map_next_key(map, key, next_key);
}

int graft_bpf_map_lookup_and_delete(graft_bpf_map *map, const void *key, void *value) {
  if (map->family == FAMILY_QUEUE)
    return queue_take(map, value, true);
  if (map->family != FAMILY_HASH || (map->traits & MAP_SPARSE) || holds_pointers(map))
    return -EOPNOTSUPP;
  return hash_delete(map, key, value);
}

int graft_bpf_map_take_record(graft_bpf_map *map, void *record, size_t *size) {
  return map->family == FAMILY_RING ? ring_take(map, record, size) : -EINVAL;
}

int graft_bpf_map_add_record(graft_bpf_map *map, const void *record, size_t size) {
  if (map->family != FAMILY_RING || map->shape.type != GRAFT_BPF_MAP_USER_RINGBUF)
    return -EINVAL;
  return ring_add(map, (struct bytes){record, size}, (struct bytes){0}) ? 0 : -ENOSPC;
}

/* Hold vm->lock. Runs may be reading the list, so a longer one is a copy and the old one stays. */
static bool place_made_map(graft_bpf_map *map, graft_error **error) {
  struct vm *vm = map->vm;
  uint32_t count = vm->made_map_count;
  vm->arena.error = error;
  if (count == MAX_MADE_MAPS)
    return error_set(error, GRAFT_ERROR_UNSUPPORTED, "a host can make only %d maps in a module",
                     MAX_MADE_MAPS);
  if (count == vm->made_map_room) {
    uint32_t room = max_u64(2 * (uint64_t)count, 8);
    void *list = arena_alloc(&vm->arena, room * sizeof(graft_bpf_map *));
    if (!list)
      return false;
    if (count)
      memcpy(list, (const void *)vm->made_maps, count * sizeof(graft_bpf_map *));
    vm->made_maps = (graft_bpf_map **)list;
    vm->made_map_room = room;
  }
  if (!map_allocate(map, &vm->cpus_end, error))
    return false;
  map->handle = MAP_BASE + (uint64_t)count * 8;
  vm->made_maps[count] = map;
  vm->made_maps_end = vm->cpus_end;
  vm->made_map_count = count + 1;
  return true;
}

static graft_bpf_map *copy_of_declared_inner(const graft_bpf_map *outer, const char *name,
                                             graft_error **error) {
  struct vm *vm = outer->vm;
  lock_take(&vm->lock);
  vm->arena.error = error;
  name = arena_string(&vm->arena, name, strlen(name));
  graft_bpf_map *map = name ? arena_copy(&vm->arena, outer->inner, sizeof *map) : NULL;
  lock_release(&vm->lock);
  if (map)
    map->name = name;
  return map;
}

graft_bpf_map *graft_bpf_map_new_inner(graft_bpf_map *outer, const char *name, uint32_t max_entries,
                                       graft_error **error) {
  error_reset(error);
  if (!outer || !outer->inner || outer->inner->family == FAMILY_NONE) {
    error_set(error, GRAFT_ERROR_USAGE, "map '%s' is not declared to hold maps that graft has",
              outer ? outer->name : "NULL");
    return NULL;
  }
  graft_bpf_map *map = copy_of_declared_inner(outer, name ? name : "inner", error);
  if (!map)
    return NULL;
  if (max_entries)
    map->shape.max_entries = max_entries;
  const char *fault = map_complete_shape(map);
  if (!fault && !map_can_hold(outer, map))
    fault = "needs the max_entries that its outer map declares, or BPF_F_INNER_MAP there";
  if (fault) {
    error_set(error, GRAFT_ERROR_USAGE, "map '%s' %s", map->name, fault);
    return NULL;
  }
  if (!map_init_lock(map, error))
    return NULL;
  lock_take(&map->vm->lock);
  bool is_placed = place_made_map(map, error);
  lock_release(&map->vm->lock);
  if (!is_placed)
    map_destroy(map);
  return is_placed ? map : NULL;
}
