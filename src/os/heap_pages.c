/* The system's part of base/heap.h. */
#include "base/heap.h"
#include "os/pages.h"

/* Faulting small pages in would cost a large link more than all of its own work. */
void *heap_map_huge_pages(size_t size) {
  return pages_map_huge(size);
}

void heap_unmap_huge_pages(void *memory, size_t size) {
  pages_unmap(memory, size);
}

void heap_prefault(const struct workers *workers, void *memory, size_t size) {
  enum {
    SMALLEST_MAPPED_BY_MALLOC = 128 << 10
  };
  if (size >= SMALLEST_MAPPED_BY_MALLOC)
    pages_advise_in_parallel(workers, memory, size, PAGES_POPULATE);
}
