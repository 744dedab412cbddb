/* A module cannot know how large its inputs will be, and reserving the most that it may need would
 * use up a process's `ulimit -v` after a few modules. So a space maps only what it uses, at the
 * start of a 4 GiB slot in a part of the address space that the system hands out last, and maps the
 * following pages when it grows. Only where no slot can be had are addresses reserved ahead. */
#include "backend/bpf/space.h"

#include "base/bytes.h"
#include "base/error.h"

#include <errno.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/resource.h>

/* So that every address fits the 32-bit fields of a struct xdp_md. */
#define MAX_SPACE_BYTES ((size_t)15 << 28)
#define SLOT_BYTES ((size_t)1 << 32)

enum {
  MAPPING_STEP = 256 << 10,
  MAX_POOLED_BYTES = 1 << 20,
  SLOT_TRIES = 16,
  LARGEST_SPACES_PER_LIMIT = 8,
  RESERVATIONS_PER_LIMIT = 128,
};

/* Zeros at `hint` if that is free, and otherwise anywhere. NULL on failure. */
static uint8_t *map_near(uintptr_t hint, size_t size, int protection) {
  void *memory =
      mmap((void *)hint, size, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return memory == MAP_FAILED ? NULL : memory;
}

static bool map_exactly(uintptr_t address, size_t size) {
  uint8_t *memory = map_near(address, size, PROT_READ | PROT_WRITE);
  if (memory && (uintptr_t)memory != address) {
    munmap(memory, size);
    errno = EEXIST;
  }
  return (uintptr_t)memory == address;
}

/* Mappings grow down from near the top of the address space, and a program and its heap lie above
 * the middle or near the bottom. The slots fill the second quarter. AT_RANDOM points into the first
 * stack, so it tells where the top is, and makes them as random as it is. */
static bool take_slot(struct space *space) {
  static atomic_size_t next_slot;
  uintptr_t quarter = align_down(getauxval(AT_RANDOM) / 4, MAPPING_STEP);
  size_t slot_count = quarter / SLOT_BYTES;
  for (size_t i = 0; i < min_u64(SLOT_TRIES, slot_count); i++) {
    uintptr_t address = quarter + atomic_fetch_add(&next_slot, 1) % slot_count * SLOT_BYTES;
    if (map_exactly(address, MAPPING_STEP)) {
      *space = (struct space){(uint8_t *)address, .reserved = MAPPING_STEP, .mapped = MAPPING_STEP};
      return true;
    }
  }
  return false;
}

/* Under `ulimit -v`, one module leaves most of the process's addresses to others. */
static size_t share_of_limit(size_t parts) {
  struct rlimit limit = {RLIM_INFINITY, RLIM_INFINITY};
  getrlimit(RLIMIT_AS, &limit);
  return align_up(min_u64(MAX_SPACE_BYTES, limit.rlim_cur / parts), MAPPING_STEP);
}

static bool reserve(struct space *space, graft_error **error) {
  size_t size = share_of_limit(RESERVATIONS_PER_LIMIT);
  *space = (struct space){map_near(0, size, PROT_NONE), .reserved = size};
  return space->memory ||
         error_from_errno(error, "cannot reserve %zu MB of addresses for a BPF module", size >> 20);
}

bool space_take(struct space_pool *pool, struct space *space, graft_error **error) {
  for (size_t i = 0; i < POOLED_SPACES; i++) {
    const struct space *spare = atomic_exchange(&pool->spares[i], NULL);
    if (spare) {
      *space = *spare;
      return true;
    }
  }
  return take_slot(space) || reserve(space, error);
}

static bool map_up_to(struct space *space, size_t size) {
  size_t reserved_part = min_u64(size, space->reserved) - space->mapped;
  if (reserved_part &&
      mprotect(space->memory + space->mapped, reserved_part, PROT_READ | PROT_WRITE) != 0)
    return false;
  if (size > space->reserved &&
      !map_exactly((uintptr_t)space->memory + space->reserved, size - space->reserved))
    return false;
  space->mapped = size;
  space->reserved = max_u64(space->reserved, size);
  return true;
}

bool space_grow(struct space *space, struct heap *heap, uint64_t size, graft_error **error) {
  if (size <= space->used)
    return true;
  size_t limit = size > space->mapped ? share_of_limit(LARGEST_SPACES_PER_LIMIT) : size;
  if (size > limit)
    return error_set(error, GRAFT_ERROR_NO_MEMORY,
                     "a BPF module's data, maps and inputs need %zu MB, and the limit is %zu MB",
                     (size_t)(size >> 20) + 1, limit >> 20);
  if (!heap_charge(heap, size - space->used, error))
    return false;
  if (size > space->mapped && !map_up_to(space, align_up(size, MAPPING_STEP))) {
    heap_refund(heap, size - space->used);
    return error_set(error, GRAFT_ERROR_NO_MEMORY,
                     "a BPF module's data, maps and inputs need %zu MB, and %s",
                     (size_t)(size >> 20) + 1,
                     errno == EEXIST ? "the addresses after its memory are taken"
                                     : "the system refuses to map that much");
  }
  if (space->used < space->stale)
    memset(space->memory + space->used, 0, min_u64(size, space->stale) - space->used);
  space->used = size;
  return true;
}

/* A spare keeps its description in its own first bytes. */
static bool add_spare(struct space_pool *pool, const struct space *space) {
  struct space *spare = (struct space *)(void *)space->memory;
  *spare = *space;
  spare->stale = max_u64(max_u64(space->stale, space->used), sizeof *spare);
  spare->used = 0;
  for (size_t i = 0; i < POOLED_SPACES; i++) {
    struct space *empty = NULL;
    if (atomic_compare_exchange_strong(&pool->spares[i], &empty, spare))
      return true;
  }
  return false;
}

void space_give_back(struct space_pool *pool, struct space *space, struct heap *heap) {
  if (!space->memory)
    return;
  heap_refund(heap, space->used);
  if (!space->mapped || space->mapped > MAX_POOLED_BYTES || !add_spare(pool, space))
    munmap(space->memory, space->reserved);
}

void space_pool_free(struct space_pool *pool) {
  for (size_t i = 0; i < POOLED_SPACES; i++) {
    const struct space *spare = atomic_exchange(&pool->spares[i], NULL);
    if (spare)
      munmap(spare->memory, spare->reserved);
  }
}
