#include "base/heap.h"

#include "base/bytes.h"
#include "base/error.h"

#include <stdlib.h>

/* Never overshoots, or one thread's refused request would make another's fail. */
static bool add_within_limit(struct heap *heap, size_t size, size_t *before) {
  *before = atomic_load_explicit(&heap->used, memory_order_relaxed);
  do {
    if (size > heap->limit - *before)
      return false;
  } while (!atomic_compare_exchange_weak(&heap->used, before, *before + size));
  return true;
}

bool heap_charge(struct heap *heap, size_t size, graft_error **error) {
  size_t before;
  if (!heap->limit) {
    before = atomic_fetch_add_explicit(&heap->used, size, memory_order_relaxed);
  } else if (!add_within_limit(heap, size, &before)) {
    error_set(error, GRAFT_ERROR_NO_MEMORY,
              "%zu more bytes would pass the session's memory limit of %zu", size, heap->limit);
    return error_hint(error, "unload modules, or raise memory_limit");
  }
  size_t used = before + size;
  size_t peak = atomic_load_explicit(&heap->peak, memory_order_relaxed);
  while (UNLIKELY(used > peak) && !atomic_compare_exchange_weak(&heap->peak, &peak, used)) {
  }
  return true;
}

void heap_refund(struct heap *heap, size_t size) {
  atomic_fetch_sub_explicit(&heap->used, size, memory_order_relaxed);
}

void *heap_alloc(struct heap *heap, size_t size, graft_error **error) {
  if (!heap_charge(heap, size, error))
    return NULL;
  void *memory;
  if (UNLIKELY(heap->allocate))
    memory = heap->allocate(heap->context, size);
  else
    memory = LIKELY(size < HUGE_PAGE_BYTES) ? malloc(size) : heap_map_huge_pages(size);
  if (UNLIKELY(!memory)) {
    heap_refund(heap, size);
    error_no_memory(error);
  }
  return memory;
}

void *heap_alloc_zeroed(struct heap *heap, size_t size, graft_error **error) {
  void *memory = heap_alloc(heap, size, error);
  if (memory && (heap->allocate || size < HUGE_PAGE_BYTES))
    memset(memory, 0, size);
  return memory;
}

void heap_free(struct heap *heap, void *memory, size_t size) {
  if (!memory)
    return;
  heap_refund(heap, size);
  if (UNLIKELY(heap->release))
    heap->release(heap->context, memory, size);
  else if (size < HUGE_PAGE_BYTES)
    free(memory);
  else
    heap_unmap_huge_pages(memory, size);
}
