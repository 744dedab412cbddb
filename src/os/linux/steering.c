#include "os/steering.h"

#include "base/bytes.h"
#include "os/host.h"
#include "os/pages.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

struct filled_gap {
  uint64_t start, size;
};

/* Zero if there is no room. These bypass libc, where a sanitizer would shadow the terabytes. */
static uint64_t reserve(uint64_t hint, uint64_t size) {
  long flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  long start = syscall(SYS_mmap, hint, size, (long)PROT_NONE, flags, -1L, 0L);
  return start == -1 ? 0 : (uint64_t)start;
}

static void release(uint64_t start, uint64_t size) {
  if (start)
    syscall(SYS_munmap, start, size);
}

static bool remember(struct steering *steering, struct filled_gap gap) {
  if (steering->count == steering->capacity) {
    size_t capacity = 2 * steering->capacity + 64;
    struct filled_gap *gaps = realloc(steering->gaps, capacity * sizeof *gaps);
    if (!gaps)
      return false;
    *steering = (struct steering){gaps, steering->count, capacity};
  }
  steering->gaps[steering->count++] = gap;
  return true;
}

/* Takes pieces of one size for as long as the kernel finds them before it comes to `address`. */
static void fill_gaps(struct steering *steering, uint64_t size, uint64_t address,
                      bool searches_downwards) {
  for (;;) {
    uint64_t start = reserve(0, size);
    if (!start || (start > address) != searches_downwards ||
        !remember(steering, (struct filled_gap){start, size})) {
      release(start, size);
      return;
    }
  }
}

struct steering steering_begin(uint64_t address, size_t size) {
  struct steering steering = {0};
  uint64_t chosen = reserve(address, size);
  if (chosen == address) {
    uint64_t first_choice = reserve(0, size);
    release(first_choice, size);
    for (uint64_t piece = (uint64_t)1 << (host_processor.address_bits - 1); piece > size;
         piece /= 2)
      fill_gaps(&steering, piece, address, first_choice > address);
    fill_gaps(&steering, size, address, first_choice > address);
    /* What is left beside the chosen range is too short to fill, but would join its gap. */
    uint64_t fence = first_choice > address ? address + size : address - page_size();
    fence = reserve(fence, page_size());
    if (fence && !remember(&steering, (struct filled_gap){fence, page_size()}))
      release(fence, page_size());
  }
  release(chosen, size);
  return steering;
}

void steering_end(struct steering steering) {
  for (size_t i = 0; i < steering.count; i++)
    release(steering.gaps[i].start, steering.gaps[i].size);
  free(steering.gaps);
}
