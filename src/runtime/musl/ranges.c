/* musl's dlclose unloads nothing. So that a host can load and unload without growing, the stub
 * library of a region that has gone gives its memory back, and waits for the next region. */
#include "os/lock.h"
#include "os/pages.h"
#include "runtime/libc.h"

#include <stdlib.h>

struct spare_range {
  struct spare_range *next;
  struct stub_range range;
};

static struct {
  struct lock lock;
  struct spare_range *spares;
} process = {.lock = LOCK_INITIALIZER};

void libc_release_range(struct stub_range range) {
  /* Leak checkers read every writable segment of a library, so the range stays readable. */
  struct spare_range *spare =
      pages_map_at(range.start, range.size, PAGES_READ) ? malloc(sizeof *spare) : NULL;
  if (!spare)
    return;
  lock_take(lock_enlist(&process.lock));
  *spare = (struct spare_range){process.spares, range};
  process.spares = spare;
  lock_release(&process.lock);
}

static bool suits(struct stub_range range, size_t size, uint64_t lowest, uint64_t highest) {
  uintptr_t start = (uintptr_t)range.start;
  return range.size >= size && range.size / 2 <= size && start >= lowest &&
         start + range.size <= highest;
}

bool libc_reuse_range(size_t size, uint64_t lowest, uint64_t highest, struct stub_range *range) {
  lock_take(lock_enlist(&process.lock));
  struct spare_range **place = &process.spares;
  while (*place && !suits((*place)->range, size, lowest, highest))
    place = &(*place)->next;
  struct spare_range *spare = *place;
  bool is_found = spare && pages_protect(spare->range.start, spare->range.size, PAGES_READ_WRITE);
  if (is_found) {
    *place = spare->next;
    *range = spare->range;
  }
  lock_release(&process.lock);
  if (is_found)
    free(spare);
  return is_found;
}
