/* A session's allocator and its memory account. Safe from any thread. */
#ifndef GRAFT_BASE_HEAP_H
#define GRAFT_BASE_HEAP_H

#include "base/bytes.h"

#include <graft/graft.h>
#include <stdatomic.h>

enum {
  PAGE_BYTES = 4096,
  HUGE_PAGE_BYTES = 2 << 20,
  HEAP_SHARDS = 8,
};

/* All zeros is a valid heap: the default allocator, with no limit. */
struct heap {
  void *(*allocate)(void *context, size_t size);
  void (*release)(void *context, void *memory, size_t size);
  void *context;
  size_t limit;
  atomic_size_t charged; /* what is in use, and the shards' credit */
  atomic_size_t peak;    /* of what is in use */
  atomic_bool is_sharded;
  struct heap_shard {
    char padding[CACHE_LINE_BYTES - sizeof(atomic_size_t)];
    atomic_size_t credit; /* small refunds, kept for the next charges */
  } shards[HEAP_SHARDS];
};

void *heap_alloc(struct heap *heap, size_t size, graft_error **error);
void *heap_alloc_zeroed(struct heap *heap, size_t size, graft_error **error);
/* `size` is the one that was asked for. Accepts NULL. */
void heap_free(struct heap *heap, void *memory, size_t size);

/* Accounts for memory that the caller maps itself. */
bool heap_charge(struct heap *heap, size_t size, graft_error **error);
void heap_refund(struct heap *heap, size_t size);
size_t heap_bytes_in_use(const struct heap *heap);

/* Sets the shard in which the calling thread keeps its small refunds, to pay its next charges from.
 * Threads with different shards then seldom write `charged`, whose cache line they share. A heap
 * with a limit uses no shards. */
void heap_choose_shard(struct heap *heap, unsigned shard);

/* ---- Defined in os/, since base/ makes no system calls ---- */

/* Zeroed memory that starts at a huge page's boundary, or NULL. */
void *heap_map_huge_pages(size_t size);
void heap_unmap_huge_pages(void *memory, size_t size);

/* Faults in, with few calls, memory that is about to be filled and may be fresh from the system. */
struct workers;
void heap_prefault(const struct workers *workers, void *memory, size_t size);

#endif
