/* What the files that translate macOS's C library share. Each ends with a table of its shims. */
#ifndef GRAFT_FEATURE_DARWIN_ABI_SHIMS_H
#define GRAFT_FEATURE_DARWIN_ABI_SHIMS_H

#include "base/bytes.h"

#include <errno.h>

struct darwin_shim {
  const char *name; /* NULL at the end of a table */
  const void *address;
  bool (*prepare)(void); /* if set, it must succeed before each binding */
};

#define DARWIN_SHIM_AS(name, function) {name, (const void *)(function), NULL}
#define DARWIN_SHIM(name) DARWIN_SHIM_AS(#name, darwin_##name)
#define DARWIN_RESERVED_SHIM(name) DARWIN_SHIM_AS("__" #name, darwin_##name)

extern const struct darwin_shim darwin_compiler_shims[], darwin_errno_shims[], darwin_file_shims[],
    darwin_library_shims[], darwin_locale_shims[], darwin_process_shims[], darwin_stdio_shims[],
    darwin_thread_shims[], darwin_thread_handle_shims[], darwin_time_shims[],
    darwin_wrapped_stream_shims[];

/* ---- errno ---- */

int darwin_errno_from_host(int number);

/* Fails a call with one of this system's error numbers. Returns -1. */
static inline int darwin_fail(int host_number) {
  errno = darwin_errno_from_host(host_number);
  return -1;
}

/* For a call that returns -1 exactly when it sets errno. */
static inline long darwin_result(long result) {
  return result == -1 ? darwin_fail(errno) : result;
}

/* These go around any other call, so that errno is translated only if the call sets it. */
static inline int darwin_errno_begin(void) {
  int before = errno;
  errno = 0;
  return before;
}

static inline void darwin_errno_end(int before) {
  errno = errno ? darwin_errno_from_host(errno) : before;
}

/* Calls a function whose arguments and result all travel in integer registers, and translates any
 * errno that it sets. */
long darwin_forward(long a, long b, long c, long d, long e, const void *function);

/* ---- Constants ---- */

/* One constant or flag on the two systems. */
struct darwin_constant {
  int darwin, host;
};

/* False if there is no such constant. */
bool darwin_find_constant(const struct darwin_constant *table, size_t count, int darwin, int *host);

/* False if a flag is not in the table. */
bool darwin_flags_to_host(const struct darwin_constant *table, size_t count, int darwin, int *host);

/* Flags that macOS lacks are dropped. */
int darwin_flags_from_host(const struct darwin_constant *table, size_t count, int host);

#define DARWIN_TABLE(table) table, COUNT_OF(table)

enum {
  DARWIN_PATH_MAX = 1024
};

#endif
