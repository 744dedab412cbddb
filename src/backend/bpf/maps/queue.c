/* Queues and stacks. Both are a circle of slots, since a push may drop the oldest value. */
#include "backend/bpf/maps/maps.h"

#include <errno.h>

static uint32_t slot_at(const graft_bpf_map *map, uint32_t position) {
  return (map->queue.oldest + position) % map->shape.max_entries;
}

static void drop_oldest(graft_bpf_map *map) {
  map->queue.oldest = slot_at(map, 1);
  map->queue.count--;
}

int queue_push(graft_bpf_map *map, const void *value, uint64_t mode) {
  if (mode != GRAFT_BPF_ANY && mode != GRAFT_BPF_EXIST)
    return -EINVAL;
  lock_take(&map->lock);
  if (map->queue.count == map->shape.max_entries && mode == GRAFT_BPF_EXIST)
    drop_oldest(map);
  bool fits = map->queue.count < map->shape.max_entries;
  if (fits)
    map_write_value(map, slot_at(map, map->queue.count++), value, 0, true);
  lock_release(&map->lock);
  return fits ? 0 : -E2BIG;
}

int queue_take(graft_bpf_map *map, void *value, bool removes) {
  bool is_stack = map->shape.type == GRAFT_BPF_MAP_STACK;
  lock_take(&map->lock);
  uint32_t count = map->queue.count;
  if (count) {
    uint64_t address = map_value_address(map, slot_at(map, is_stack ? count - 1 : 0), 0);
    memmove(value, vm_memory(map->vm, address), map->shape.value_size);
    if (removes && is_stack)
      map->queue.count--;
    else if (removes)
      drop_oldest(map);
  }
  lock_release(&map->lock);
  return count ? 0 : -ENOENT;
}
