/* Choosing the kind of region for a module. region.h describes the kinds. */
#include "runtime/memory/region.h"

enum {
  /* The dynamic loader walks all its libraries to open or close one, so beyond this many dedicated
   * regions, large modules are packed too. */
  MOST_DEDICATED_REGIONS = 32
};

static void at_fork(struct lock *lock, enum fork_moment moment) {
  struct memory *memory = CONTAINER_OF(lock, struct memory, lock);
  for (struct list *item = memory->packed.next; item != &memory->packed; item = item->next) {
    struct region *region = CONTAINER_OF(item, struct region, in_memory);
    if (region->view)
      view_at_fork(region, moment);
  }
}

bool memory_init(struct memory *memory, struct heap *heap, bool anonymous_only,
                 graft_error **error) {
  *memory = (struct memory){.heap = heap, .anonymous_only = anonymous_only};
  list_init(&memory->packed);
  list_init(&memory->dedicated);
  list_init(&memory->warm);
  return lock_init_watching_forks(&memory->lock, at_fork, error);
}

void memory_destroy(struct memory *memory) {
  lock_destroy(&memory->lock);
  while (!list_is_empty(&memory->packed))
    packed_destroy(memory, region_pop(&memory->packed));
  while (!list_is_empty(&memory->warm))
    dedicated_destroy(memory, region_pop(&memory->warm));
}

static enum packing pack_small(struct memory *memory, const struct memory_request *request,
                               struct allocation *allocation, graft_error **error) {
  if (!memory->anonymous_only && !memory->lacks_memfd) {
    enum packing result = packed_allocate(memory, request, REGION_SMALL_MEMFD, allocation, error);
    if (result != PACKING_FAILED || !memory->lacks_memfd)
      return result;
    graft_error_free(*error);
    *error = NULL;
  }
  return packed_allocate(memory, request, REGION_SMALL_PRIVATE, allocation, error);
}

bool memory_allocate(struct memory *memory, const struct memory_request *request,
                     struct allocation *allocation, graft_error **error) {
  if (request->is_alone || request->is_contiguous)
    return dedicated_allocate(memory, request, allocation, error);
  graft_error *failure = NULL;
  enum packing result = pack_small(memory, request, allocation, &failure);
  if (LIKELY(result == PACKED))
    return true;
  bool is_small = result != TOO_LARGE;
  if (!is_small && memory->dedicated_count >= MOST_DEDICATED_REGIONS &&
      packed_allocate(memory, request, REGION_LARGE_PRIVATE, allocation, &failure) == PACKED)
    return true;
  /* A dedicated region takes fewer addresses, so it may fit where a packed one does not. */
  if (allocation->region || (is_small && graft_error_kind_of(failure) != GRAFT_ERROR_OUT_OF_REACH))
    return error_move(error, failure);
  graft_error_free(failure);
  return dedicated_allocate(memory, request, allocation, error);
}

void memory_free(struct memory *memory, struct allocation *allocation) {
  if (!allocation->region)
    return;
  if (allocation->region->kind == REGION_DEDICATED)
    dedicated_free(memory, allocation->region);
  else
    packed_free(memory, allocation);
  *allocation = (struct allocation){0};
}

static void *owner_in(const struct region *region, graft_protection part, uint64_t offset) {
  if (region->kind == REGION_DEDICATED)
    return region->owner;
  uint32_t longest =
      region->kind == REGION_LARGE_PRIVATE ? LARGEST_PACKED_MODULE : LARGEST_SMALL_MODULE;
  return pool_owner(&region->pools[part], (uint32_t)(offset >> region->granule_shift),
                    longest >> region->granule_shift);
}

static void *owner_among(struct list *regions, uint64_t address) {
  for (struct list *item = regions->next; item != regions; item = item->next) {
    const struct region *region = CONTAINER_OF(item, struct region, in_memory);
    for (size_t i = 0; i < POOL_COUNT; i++) {
      uint64_t offset = address - (uintptr_t)region->parts[i];
      if (offset < region->part_sizes[i])
        return owner_in(region, i, offset);
    }
  }
  return NULL;
}

void *memory_owner(struct memory *memory, uint64_t address) {
  void *owner = owner_among(&memory->packed, address);
  return owner ? owner : owner_among(&memory->dedicated, address);
}
