/* Finding the module that an address belongs to. */
#include "runtime/memory/region.h"

/* How many regions start at or below the address. Call it with the lock held. */
static size_t count_up_to(const struct memory *memory, uint64_t address) {
  size_t low = 0;
  for (size_t high = memory->region_count; low < high;) {
    size_t middle = low + (high - low) / 2;
    if ((uintptr_t)memory->regions[middle]->range.start <= address)
      low = middle + 1;
    else
      high = middle;
  }
  return low;
}

static bool make_room(struct memory *memory, graft_error **error) {
  if (memory->region_count < memory->region_capacity)
    return true;
  size_t capacity = 2 * memory->region_capacity + 8;
  size_t old_size = memory->region_capacity * sizeof *memory->regions;
  void *regions = heap_alloc(memory->heap, capacity * sizeof *memory->regions, error);
  if (!regions)
    return false;
  if (old_size)
    memcpy(regions, (void *)memory->regions, old_size);
  heap_free(memory->heap, (void *)memory->regions, old_size);
  memory->regions = (struct region **)regions;
  memory->region_capacity = capacity;
  return true;
}

bool index_add(struct memory *memory, struct region *region, graft_error **error) {
  lock_take(&memory->lock);
  bool has_room = make_room(memory, error);
  if (has_room) {
    size_t at = count_up_to(memory, (uintptr_t)region->range.start);
    memmove((void *)(memory->regions + at + 1), (void *)(memory->regions + at),
            (memory->region_count++ - at) * sizeof *memory->regions);
    memory->regions[at] = region;
  }
  lock_release(&memory->lock);
  return has_room;
}

void index_remove(struct memory *memory, const struct region *region) {
  lock_take(&memory->lock);
  size_t after = count_up_to(memory, (uintptr_t)region->range.start);
  if (after && memory->regions[after - 1] == region)
    memmove((void *)(memory->regions + after - 1), (void *)(memory->regions + after),
            (memory->region_count-- - after) * sizeof *memory->regions);
  lock_release(&memory->lock);
}

static void *owner_in(const struct region *region, uint64_t address) {
  if (region->kind == REGION_DEDICATED && !region->owner)
    return NULL;
  uint32_t longest = kind_is_small(region->kind) ? LARGEST_SMALL_MODULE : LARGEST_PACKED_MODULE;
  for (size_t i = 0; i < POOL_COUNT; i++) {
    uint64_t offset = address - (uintptr_t)region->parts[i];
    if (offset >= region->part_sizes[i])
      continue;
    if (region->kind == REGION_DEDICATED)
      return region->owner;
    return pool_owner(&region->pools[i], (uint32_t)(offset >> region->granule_shift),
                      longest >> region->granule_shift);
  }
  return NULL;
}

void *memory_owner(struct memory *memory, uint64_t address, bool (*accepts)(const void *owner)) {
  void *owner = NULL;
  lock_take(&memory->lock);
  size_t after = count_up_to(memory, address);
  const struct region *region = after ? memory->regions[after - 1] : NULL;
  if (region && address - (uintptr_t)region->range.start < region->range.size) {
    if (region->shard)
      lock_take(&region->shard->lock);
    owner = owner_in(region, address);
    if (owner && !accepts(owner))
      owner = NULL;
    if (region->shard)
      lock_release(&region->shard->lock);
  }
  lock_release(&memory->lock);
  return owner;
}
