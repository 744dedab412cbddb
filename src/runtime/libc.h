/* What differs between C libraries. runtime/glibc and runtime/musl each implement this, and the
 * parts of tls/tls.h on static areas and on the variables of shared libraries. */
#ifndef GRAFT_RUNTIME_LIBC_H
#define GRAFT_RUNTIME_LIBC_H

#include "runtime/stub_library.h"

#include <dlfcn.h>

struct libc_traits {
  /* Whether __cxa_finalize removes a library's handlers for exit, quick_exit and fork. */
  bool removes_handlers;
  /* Whether constructors get argc and argv. */
  bool passes_arguments;
  /* Whether the loader writes to a library's dynamic section even if that is marked read-only. */
  bool writes_dynamic_section;
};

extern const struct libc_traits libc_traits;

/* ---- Symbols ---- */

/* The loader's record of the executable or shared library that holds `address`, or NULL. */
const struct link_map *libc_library_at(const void *address);

/* dlvsym and dladdr1. */
void *libc_find_versioned(void *library, const char *name, const char *version);
int libc_describe(const void *address, Dl_info *info, void **extra, int flags);

/* A function that programs get from the static part of this C library, so that dlsym cannot find
 * it. Zero for any other name. */
uint64_t libc_find_unexported(const char *name);

/* Whether this C library lacks a function of glibc's that graft has a shim for, or what the part of
 * graft with this CMake option needs. */
bool libc_lacks(const char *name);

/* ---- Handlers: these return zero on success, and `dso_handle` names the library that asks ---- */

int libc_on_exit(void (*handler)(int, void *), void *argument);
int libc_at_quick_exit(void (*handler)(void), void *dso_handle);
int libc_at_fork(void (*prepare)(void), void (*parent)(void), void (*child)(void),
                 void *dso_handle);

/* Has `hook` called once more when this thread ends, or calls exit. It is always the same one. */
int libc_at_thread_exit(void (*hook)(void *));

/* ---- The addresses of regions ---- */

/* Gives them up. A loader that never unloads a library leaves them reserved, so they are kept for
 * libc_reuse_range. */
void libc_release_range(struct stub_range range);

/* Finds a released range that is not much larger than `size`, and lies within the bounds. It holds
 * readable and writable zeros again. */
bool libc_reuse_range(size_t size, uint64_t lowest, uint64_t highest, struct stub_range *range);

#endif
