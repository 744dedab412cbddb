#include "backend/bpf/space.h"

#include "base/bytes.h"
#include "base/error.h"

#include <sys/mman.h>
#include <sys/resource.h>

/* So that every address fits the 32-bit fields of a struct xdp_md. */
#define MAX_SPACE_BYTES ((size_t)15 << 28)

enum {
  MAPPING_STEP = 256 << 10,
  MAX_POOLED_BYTES = 1 << 20,
};

/* Under `ulimit -v`, leaves most of the process's addresses to others. */
static size_t reservation_size(void) {
  struct rlimit limit = {RLIM_INFINITY, RLIM_INFINITY};
  getrlimit(RLIMIT_AS, &limit);
  return align_up(min_u64(MAX_SPACE_BYTES, limit.rlim_cur / 8), MAPPING_STEP);
}

bool space_take(struct space_pool *pool, struct space *space, graft_error **error) {
  for (size_t i = 0; i < POOLED_SPACES; i++) {
    const struct space *spare = atomic_exchange(&pool->spares[i], NULL);
    if (spare) {
      *space = *spare;
      return true;
    }
  }
  size_t size = reservation_size();
  void *memory = mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED)
    return error_from_errno(error, "cannot reserve %zu MB of addresses for a BPF module",
                            size >> 20);
  *space = (struct space){.memory = memory, .reserved = size};
  return true;
}

bool space_grow(struct space *space, struct heap *heap, uint64_t size, graft_error **error) {
  if (size <= space->used)
    return true;
  if (size > space->reserved)
    return error_set(error, GRAFT_ERROR_NO_MEMORY,
                     "a BPF module's data, maps and inputs need %zu MB, and the limit is %zu MB",
                     (size_t)(size >> 20) + 1, space->reserved >> 20);
  if (!heap_charge(heap, size - space->used, error))
    return false;
  if (size > space->mapped) {
    size_t mapped = align_up(size, MAPPING_STEP);
    if (mprotect(space->memory + space->mapped, mapped - space->mapped, PROT_READ | PROT_WRITE)) {
      heap_refund(heap, size - space->used);
      return error_from_errno(error, "cannot map memory for a BPF module");
    }
    space->mapped = mapped;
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
