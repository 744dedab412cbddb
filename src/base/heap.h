/* A session's allocator and its memory account. Safe from any thread. */
#ifndef GRAFT_BASE_HEAP_H
#define GRAFT_BASE_HEAP_H

#include <graft/graft.h>
#include <stdatomic.h>

enum {
  PAGE_BYTES = 4096,
  HUGE_PAGE_BYTES = 2 << 20,
};

/* All zeros is a valid heap: the default allocator, with no limit. */
struct heap {
  void *(*allocate)(void *context, size_t size);
  void (*release)(void *context, void *memory, size_t size);
  void *context;
  size_t limit;
  atomic_size_t used;
  atomic_size_t peak;
};

void *heap_alloc(struct heap *heap, size_t size, graft_error **error);
void *heap_alloc_zeroed(struct heap *heap, size_t size, graft_error **error);
/* `size` is the one that was asked for. Accepts NULL. */
void heap_free(struct heap *heap, void *memory, size_t size);

/* Accounts for memory that the caller maps itself. */
bool heap_charge(struct heap *heap, size_t size, graft_error **error);
void heap_refund(struct heap *heap, size_t size);

/* ---- Defined in os/, since base/ makes no system calls ---- */

/* Zeroed memory that starts at a huge page's boundary, or NULL. */
void *heap_map_huge_pages(size_t size);
void heap_unmap_huge_pages(void *memory, size_t size);

/* Faults in, with few calls, memory that is about to be filled and may be fresh from the system. */
struct workers;
void heap_prefault(const struct workers *workers, void *memory, size_t size);

#endif
