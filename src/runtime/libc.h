/* What differs between C libraries. runtime/glibc and runtime/musl each implement this, and the
 * parts of tls/tls.h on static areas and on the variables of shared libraries. */
#ifndef GRAFT_RUNTIME_LIBC_H
#define GRAFT_RUNTIME_LIBC_H

#include "runtime/stub_library.h"

/* The loader's record of the executable or shared library that holds `address`, or NULL. */
const struct link_map *libc_library_at(const void *address);

/* dlvsym. It leaves a failure for dlerror, as that does. */
void *libc_find_versioned(void *library, const char *name, const char *version);

/* Gives up a region's addresses. A loader that never unloads a library leaves them reserved, so
 * they are kept for libc_reuse_range. */
void libc_release_range(struct stub_range range);

/* Finds a released range that is not much larger than `size`, and lies within the bounds. It holds
 * readable and writable zeros again. */
bool libc_reuse_range(size_t size, uint64_t lowest, uint64_t highest, struct stub_range *range);

/* Whether __cxa_finalize removes handlers from those that run at exit. */
extern const bool libc_removes_exit_handlers;

#endif
