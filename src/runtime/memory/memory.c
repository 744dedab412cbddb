#include "runtime/memory/region.h"

#include <sys/mman.h>

bool memory_init(struct memory *memory, struct heap *heap, bool anonymous_only,
                 graft_error **error) {
  *memory = (struct memory){.heap = heap, .anonymous_only = anonymous_only};
  list_init(&memory->packed);
  list_init(&memory->dedicated);
  list_init(&memory->warm);
  return lock_init(&memory->lock, error);
}

void memory_destroy(struct memory *memory) {
  while (!list_is_empty(&memory->packed))
    packed_destroy(memory, region_pop(&memory->packed));
  while (!list_is_empty(&memory->warm))
    dedicated_destroy(memory, region_pop(&memory->warm));
  lock_destroy(&memory->lock);
}

static bool is_packed(const struct allocation *allocation) {
  return !allocation->region->owner;
}

/* A dedicated region fits a narrower gap than a packed one. */
static bool allocate(struct memory *memory, const struct memory_request *request, bool is_private,
                     struct allocation *allocation, graft_error **error) {
  if (!request->is_alone && packed_can_hold(request, is_private)) {
    graft_error *failure = NULL;
    if (packed_allocate(memory, request, is_private, allocation, &failure))
      return true;
    if (graft_error_kind_of(failure) != GRAFT_ERROR_OUT_OF_REACH)
      return error_move(error, failure);
    graft_error_free(failure);
  }
  return dedicated_allocate(memory, request, allocation, error);
}

bool memory_allocate(struct memory *memory, const struct memory_request *request,
                     struct allocation *allocation, graft_error **error) {
  if (!memory->anonymous_only && !memory->lacks_memfd) {
    graft_error *failure = NULL;
    if (allocate(memory, request, false, allocation, &failure))
      return true;
    if (!memory->lacks_memfd)
      return error_move(error, failure);
    graft_error_free(failure);
  }
  return allocate(memory, request, true, allocation, error);
}

bool memory_seal(struct memory *memory, struct allocation *allocation, graft_error **error) {
  return is_packed(allocation) ? packed_seal(memory, allocation, error)
                               : dedicated_seal(memory, allocation->region, error);
}

void memory_add_unwind(const struct allocation *allocation, const struct unwind_entry *entries,
                       uint32_t count) {
  if (!count)
    return;
  if (is_packed(allocation)) {
    packed_add_unwind(allocation, entries, count);
    return;
  }
  unwind_table_fill(allocation->region->table, 0, count, entries, count);
  allocation->region->table->count = count;
}

static void write_bytes(uint8_t *to, const void *bytes, size_t size) {
  if (size == sizeof(uint64_t) && (uintptr_t)to % size == 0)
    atomic_store((_Atomic uint64_t *)(void *)to, load64(bytes));
  else
    memcpy(to, bytes, size);
}

static bool patch_private(uint8_t *place, const void *bytes, size_t size, graft_error **error) {
  uint8_t *page = place - (uintptr_t)place % PAGE_BYTES;
  size_t length = (size_t)(place - page) + size;
  if (mprotect(page, length, PROT_READ | PROT_WRITE) != 0)
    return error_from_errno(error, "cannot update the module's constants: mprotect");
  write_bytes(place, bytes, size);
  return mprotect(page, length, PROT_READ) == 0 ||
         error_from_errno(error, "cannot protect the module's constants: mprotect");
}

static bool patch_shared(struct memory *memory, struct region *region, uint8_t *place,
                         const void *bytes, size_t size, graft_error **error) {
  if (!packed_unshare(memory, region, error))
    return false;
  write_bytes(region_writable(region, place), bytes, size);
  return true;
}

bool memory_patch(struct memory *memory, const struct allocation *allocation, uint64_t address,
                  const void *bytes, size_t size, graft_error **error) {
  struct region *region = allocation->region;
  uint8_t *place = (uint8_t *)(uintptr_t)address;
  lock_take(&memory->lock);
  bool is_done = region->view ? patch_shared(memory, region, place, bytes, size, error)
                              : patch_private(place, bytes, size, error);
  lock_release(&memory->lock);
  return is_done;
}

void memory_free(struct memory *memory, struct allocation *allocation) {
  if (!allocation->region)
    return;
  if (is_packed(allocation))
    packed_free(memory, allocation);
  else
    dedicated_free(memory, allocation->region);
  *allocation = (struct allocation){0};
}

static void *owner_among(struct list *regions, uint64_t address) {
  for (struct list *item = regions->next; item != regions; item = item->next) {
    const struct region *region = CONTAINER_OF(item, struct region, in_memory);
    for (size_t i = 0; i < POOL_COUNT; i++) {
      uint64_t offset = address - (uintptr_t)region->parts[i];
      if (offset < region->part_sizes[i])
        return region->owner ? region->owner
                             : pool_owner(&region->pools[i], (uint32_t)(offset / GRANULE),
                                          LARGEST_PACKED / GRANULE);
    }
  }
  return NULL;
}

void *memory_owner(struct memory *memory, uint64_t address) {
  void *owner = owner_among(&memory->packed, address);
  return owner ? owner : owner_among(&memory->dedicated, address);
}
