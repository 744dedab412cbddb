/* Choosing the kind of region for a module. region.h describes the kinds. */
#include "runtime/memory/region.h"

enum {
  /* The dynamic loader walks all its libraries to open or close one, so beyond this many dedicated
   * regions, large modules are packed too. */
  MOST_DEDICATED_REGIONS = 32,
  /* Sealing a dedicated region and opening it again take a sixth of a link. A memfd needs neither,
   * but is slow to fill the first time, so it is only for a host that keeps replacing modules. */
  REUSES_BEFORE_MEMFD = 4,
};

bool memory_init(struct memory *memory, struct heap *heap, bool anonymous_only,
                 graft_error **error) {
  *memory = (struct memory){
      .heap = heap, .anonymous_only = anonymous_only, .shards = {&memory->first_shard}};
  list_init(&memory->warm);
  /* A fork takes locks in the order in which they were made, so the outer one must come first. */
  if (!lock_init(&memory->lock, error))
    return false;
  if (shard_init(&memory->first_shard, error))
    return true;
  lock_destroy(&memory->lock);
  return false;
}

void memory_destroy(struct memory *memory) {
  for (size_t i = 0; i < MOST_SHARDS; i++)
    if (memory->shards[i])
      shard_destroy(memory, memory->shards[i]);
  while (!list_is_empty(&memory->warm))
    dedicated_destroy(memory, region_pop(&memory->warm));
  heap_free(memory->heap, (void *)memory->regions,
            memory->region_capacity * sizeof *memory->regions);
  lock_destroy(&memory->lock);
}

static bool may_use_memfd(const struct memory *memory) {
  return LIKELY(!memory->anonymous_only) && LIKELY(!memory->lacks_memfd);
}

static enum packing pack_small(struct memory *memory, const struct memory_request *request,
                               struct allocation *allocation, graft_error **error) {
  if (LIKELY(may_use_memfd(memory))) {
    enum packing result = packed_allocate(memory, request, REGION_SMALL_MEMFD, allocation, error);
    if (LIKELY(result != PACKING_FAILED) || !memory->lacks_memfd)
      return result;
    graft_error_free(*error);
    *error = NULL;
  }
  return packed_allocate(memory, request, REGION_SMALL_PRIVATE, allocation, error);
}

static bool pack_large(struct memory *memory, const struct memory_request *request,
                       struct allocation *allocation, graft_error **error) {
  if (memory->warm_reuses >= REUSES_BEFORE_MEMFD && may_use_memfd(memory) &&
      packed_allocate(memory, request, REGION_LARGE_MEMFD, allocation, NULL) == PACKED)
    return true;
  return memory->dedicated_count >= MOST_DEDICATED_REGIONS &&
         packed_allocate(memory, request, REGION_LARGE_PRIVATE, allocation, error) == PACKED;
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
  if (!is_small && pack_large(memory, request, allocation, &failure))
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

size_t memory_module_bytes(struct memory *memory) {
  lock_take(&memory->lock);
  size_t bytes = memory->dedicated_bytes;
  lock_release(&memory->lock);
  for (size_t i = 0; i < MOST_SHARDS; i++) {
    struct shard *shard = memory->shards[i];
    if (!shard)
      continue;
    lock_take(&shard->lock);
    bytes += shard->module_bytes;
    lock_release(&shard->lock);
  }
  return bytes;
}
