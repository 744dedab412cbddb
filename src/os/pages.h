/* The process's address space. Addresses and sizes are multiples of page_size() unless a call says
 * otherwise, and a call that fails sets errno. */
#ifndef GRAFT_OS_PAGES_H
#define GRAFT_OS_PAGES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The kernel chooses these when it is built, so they are never constants. */
size_t page_size(void);
size_t huge_page_size(void);

enum page_access {
  PAGES_NO_ACCESS = 0,
  PAGES_READ = 1,
  PAGES_WRITE = 2,
  PAGES_EXECUTE = 4,
  PAGES_READ_WRITE = PAGES_READ | PAGES_WRITE,
  PAGES_READ_EXECUTE = PAGES_READ | PAGES_EXECUTE,
};

/* Private zeros that can be read and written, or NULL. The size need not be whole pages. */
void *pages_map(size_t size);

/* The same, aligned to a huge page and backed by huge pages if the system has any. */
void *pages_map_huge(size_t size);

/* Replaces whatever is mapped there with private zeros. */
bool pages_map_at(void *start, size_t size, enum page_access access);

/* Maps part of a file at `start`, or anywhere if that is NULL. Returns the address, or NULL. */
void *pages_map_file(void *start, size_t size, enum page_access access, int file, size_t offset,
                     bool is_shared);

/* Moves part of one mapping over whatever is at `to`. Other threads see either, and never a gap. */
bool pages_move(void *from, void *to, size_t size);

void pages_unmap(void *start, size_t size);

/* Makes private, writable pages hold zeros again, and gives their memory back if it can. */
void pages_clear(void *start, size_t size);

/* Succeeds on an empty range. */
bool pages_protect(void *start, size_t size, enum page_access access);

/* Whether nothing is mapped there. If not, errno is EEXIST or says why the system cannot tell. */
bool pages_are_free(uint64_t address, size_t size);

enum page_advice {
  PAGES_AVOID_HUGE,
  PAGES_POPULATE,     /* they are about to be written */
  PAGES_DISCARD,      /* private pages become zeros, and a file's leave only this mapping */
  PAGES_DISCARD_FILE, /* a shared file's pages become a hole */
};

/* Applies to the whole pages inside the range, which need not be aligned. It is only a hint. */
void pages_advise(void *start, size_t size, enum page_advice advice);

/* Whether the kernel knows PAGES_POPULATE, as Linux does from 5.14 on. */
bool pages_can_populate(void);

/* Asks for huge pages for fresh memory that is aligned to a huge page, and faults the first in by
 * writing a zero at its end. If that fault is slow, it asks for small pages, here and for the next
 * second, unless the range is very large. Returns whether the range got huge pages. */
bool pages_try_huge(void *start, size_t size);

/* As pages_advise, with a large range shared between threads. */
struct workers;
void pages_advise_in_parallel(const struct workers *workers, void *start, size_t size,
                              enum page_advice advice);

#endif
