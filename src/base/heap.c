#include "base/heap.h"

#include "base/bytes.h"
#include "base/error.h"

#include <stdlib.h>

enum {
  MOST_CREDIT = 32 << 10
};

static _Thread_local uint8_t own_shard; /* for every heap */

void heap_choose_shard(struct heap *heap, unsigned shard) {
  own_shard = shard % HEAP_SHARDS;
  if (!heap->limit && !heap->is_sharded)
    heap->is_sharded = true;
}

__attribute__((noinline)) static bool spend_credit(struct heap *heap, size_t size) {
  atomic_size_t *credit = &heap->shards[own_shard].credit;
  size_t before = *credit;
  return size <= before && atomic_compare_exchange_strong(credit, &before, before - size);
}

__attribute__((noinline)) static bool add_credit(struct heap *heap, size_t size) {
  atomic_size_t *credit = &heap->shards[own_shard].credit;
  size_t before = *credit;
  return size <= MOST_CREDIT - before &&
         atomic_compare_exchange_strong(credit, &before, before + size);
}

/* Takes every shard's credit off heap->charged. Returns the new total, or `charged` if no shard had
 * credit. */
__attribute__((cold)) static size_t cancel_credit(struct heap *heap, size_t charged) {
  for (size_t i = 0; i < HEAP_SHARDS; i++) {
    size_t credit = heap->shards[i].credit ? atomic_exchange(&heap->shards[i].credit, 0) : 0;
    if (credit)
      charged = heap->charged -= credit;
  }
  return charged;
}

/* Credit is not in use, so it must not count towards the peak. */
static void raise_peak(struct heap *heap, size_t charged) {
  size_t used = heap->is_sharded ? cancel_credit(heap, charged) : charged;
  size_t peak = atomic_load_explicit(&heap->peak, memory_order_relaxed);
  while (used > peak && !atomic_compare_exchange_weak(&heap->peak, &peak, used)) {
  }
}

/* Never overshoots, or one thread's refused request would make another's fail. */
static bool add_within_limit(struct heap *heap, size_t size, size_t *before) {
  *before = atomic_load_explicit(&heap->charged, memory_order_relaxed);
  do {
    if (size > heap->limit - *before)
      return false;
  } while (!atomic_compare_exchange_weak(&heap->charged, before, *before + size));
  return true;
}

bool heap_charge(struct heap *heap, size_t size, graft_error **error) {
  if (UNLIKELY(heap->is_sharded) && spend_credit(heap, size))
    return true;
  size_t before;
  if (!heap->limit) {
    before = atomic_fetch_add_explicit(&heap->charged, size, memory_order_relaxed);
  } else if (!add_within_limit(heap, size, &before)) {
    error_set(error, GRAFT_ERROR_NO_MEMORY,
              "%zu more bytes would pass the session's memory limit of %zu", size, heap->limit);
    return error_hint(error, "unload modules, or raise memory_limit");
  }
  if (UNLIKELY(before + size > atomic_load_explicit(&heap->peak, memory_order_relaxed)))
    raise_peak(heap, before + size);
  return true;
}

void heap_refund(struct heap *heap, size_t size) {
  if (LIKELY(!heap->is_sharded) || !add_credit(heap, size))
    atomic_fetch_sub_explicit(&heap->charged, size, memory_order_relaxed);
}

size_t heap_bytes_in_use(const struct heap *heap) {
  size_t bytes = heap->charged;
  /* Other threads may change the account between these reads. */
  for (size_t i = 0; i < HEAP_SHARDS; i++)
    bytes -= min_u64(bytes, heap->shards[i].credit);
  return bytes;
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
