#include "os/pages.h"

#include "base/parallel.h"

#include <errno.h>
#include <stdatomic.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <time.h>

/* Old headers lack these. A kernel before 4.17 takes the address as a hint instead, and one before
 * 5.14 refuses the advice. */
#ifndef MAP_FIXED_NOREPLACE
#define MAP_FIXED_NOREPLACE 0x100000
#endif
#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_WRITE 23
#endif

_Static_assert(PAGES_READ == PROT_READ && PAGES_WRITE == PROT_WRITE && PAGES_EXECUTE == PROT_EXEC,
               "enum page_access is passed to the kernel as it is");

size_t page_size(void) {
  /* Not zero, which would put it on a page that a first link has no other need to touch. */
  static atomic_size_t known = 1;
  size_t size = atomic_load_explicit(&known, memory_order_relaxed);
  if (UNLIKELY(size == 1)) {
    size = getauxval(AT_PAGESZ);
    atomic_store_explicit(&known, size, memory_order_relaxed);
  }
  return size;
}

/* A huge page takes the place of one page of 8-byte page table entries. */
size_t huge_page_size(void) {
  return page_size() / sizeof(uint64_t) * page_size();
}

static void *map(void *start, size_t size, enum page_access access, int flags, int file,
                 size_t offset) {
  void *mapped = mmap(start, size, (int)access, flags, file, (off_t)offset);
  return mapped == MAP_FAILED ? NULL : mapped;
}

void *pages_map(size_t size) {
  return map(NULL, size, PAGES_READ_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

static uint64_t nanoseconds_of(clockid_t clock) {
  struct timespec now = {0};
  clock_gettime(clock, &now);
  return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

static void fault_first_huge_page(void *start) {
  ((volatile char *)start)[huge_page_size() - 1] = 0;
}

/* Only its last byte has been touched, so its middle is in memory only if it is one page. */
static bool is_huge_page(void *start) {
  unsigned char middle = 0;
  return mincore((char *)start + huge_page_size() / 2, 1, &middle) == 0 && (middle & 1);
}

/* A huge page usually takes a sixth of the time of as many small ones. But it takes several times
 * as long if the kernel must compact memory for it, or if a virtual machine has handed its idle
 * huge pages back to its host, which then faults them in a small page at a time. Small pages come
 * from free ranges too short to be handed back. Only the time tells these cases apart.
 *
 * A very large range takes huge pages even so. That brings them back from the host for the runs
 * that follow, which would otherwise stay on small pages for good. */
bool pages_try_huge(void *start, size_t size) {
  enum {
    SLOW_NANOSECONDS_PER_KIB = 700,
    PAUSE_NANOSECONDS = 1000000000,
    VERY_LARGE = 16 << 20,
  };
  static _Atomic uint64_t pause_end;
  size_t huge = huge_page_size();
  if (size >= VERY_LARGE && size >= huge) {
    madvise(start, size, MADV_HUGEPAGE);
    fault_first_huge_page(start);
    return is_huge_page(start);
  }
  if (size >= huge && nanoseconds_of(CLOCK_MONOTONIC) >= pause_end) {
    madvise(start, size, MADV_HUGEPAGE);
    uint64_t before = nanoseconds_of(CLOCK_THREAD_CPUTIME_ID);
    fault_first_huge_page(start);
    if (nanoseconds_of(CLOCK_THREAD_CPUTIME_ID) - before < huge / 1024 * SLOW_NANOSECONDS_PER_KIB)
      return is_huge_page(start);
    pause_end = nanoseconds_of(CLOCK_MONOTONIC) + PAUSE_NANOSECONDS;
  }
  madvise(start, size, MADV_NOHUGEPAGE);
  return false;
}

void *pages_map_huge(size_t size) {
  size_t huge = huge_page_size();
  size = align_up(size, page_size());
  uint8_t *start = pages_map(size + huge);
  if (!start)
    return NULL;
  size_t skipped = align_up((uintptr_t)start, huge) - (uintptr_t)start;
  if (skipped)
    munmap(start, skipped);
  munmap(start + skipped + size, huge - skipped);
  pages_try_huge(start + skipped, size);
  return start + skipped;
}

bool pages_map_at(void *start, size_t size, enum page_access access) {
  return map(start, size, access, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != NULL;
}

void *pages_map_file(void *start, size_t size, enum page_access access, int file, size_t offset,
                     bool is_shared) {
  int flags = (is_shared ? MAP_SHARED : MAP_PRIVATE) | (start ? MAP_FIXED : 0);
  return map(start, size, access, flags, file, offset);
}

bool pages_move(void *from, void *to, size_t size) {
  return mremap(from, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, to) != MAP_FAILED;
}

void pages_unmap(void *start, size_t size) {
  munmap(start, size);
}

/* The kernel refuses to discard pages that are locked in memory. */
void pages_clear(void *start, size_t size) {
  if (size && madvise(start, size, MADV_DONTNEED) != 0)
    memset(start, 0, size);
}

bool pages_protect(void *start, size_t size, enum page_access access) {
  return !size || mprotect(start, size, (int)access) == 0;
}

bool pages_are_free(uint64_t address, size_t size) {
  void *probe = map((void *)(uintptr_t)address, size, PAGES_NO_ACCESS,
                    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED_NOREPLACE, -1, 0);
  if (!probe)
    return false;
  munmap(probe, size);
  errno = EEXIST;
  return (uintptr_t)probe == address;
}

void pages_advise(void *start, size_t size, enum page_advice advice) {
  static const uint8_t numbers[] = {
      [PAGES_AVOID_HUGE] = MADV_NOHUGEPAGE,
      [PAGES_POPULATE] = MADV_POPULATE_WRITE,
      [PAGES_DISCARD] = MADV_DONTNEED,
      [PAGES_DISCARD_FILE] = MADV_REMOVE,
  };
  uintptr_t first = align_up((uintptr_t)start, page_size());
  uintptr_t end = align_down((uintptr_t)start + size, page_size());
  if (first < end)
    madvise((void *)first, end - first, numbers[advice]);
}

bool pages_can_populate(void) {
  return madvise(NULL, 0, MADV_POPULATE_WRITE) == 0;
}

struct advising {
  uintptr_t start, end;
  enum page_advice advice;
};

/* A portion is of whole huge pages, so that no two threads clear the same one. */
static void advise_portion(void *context, struct portion portion) {
  const struct advising *advising = context;
  size_t huge = huge_page_size();
  uintptr_t base = align_down(advising->start, huge);
  uintptr_t first = max_u64(base + portion.first * huge, advising->start);
  pages_advise((void *)first, min_u64(base + portion.end * huge, advising->end) - first,
               advising->advice);
}

void pages_advise_in_parallel(const struct workers *workers, void *start, size_t size,
                              enum page_advice advice) {
  struct advising advising = {(uintptr_t)start, (uintptr_t)start + size, advice};
  size_t huge = huge_page_size();
  uint32_t count = (align_up(advising.end, huge) - align_down(advising.start, huge)) / huge;
  parallel_for(workers, count, workers ? 1 : UINT32_MAX, advise_portion, &advising);
}
