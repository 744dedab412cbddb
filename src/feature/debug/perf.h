/* Telling perf the names of linked functions. Safe from any thread. Errors go to the arena's. */
#ifndef GRAFT_FEATURE_DEBUG_PERF_H
#define GRAFT_FEATURE_DEBUG_PERF_H

#include "base/arena.h"

struct perf_function {
  const char *name;
  uint64_t address, size;
};

/* Appends to /tmp/perf-PID.map. */
bool perf_write_map(struct arena *arena, const struct perf_function *functions, size_t count);

/* Appends the functions and their code to jit-PID.dump, in $JITDUMPDIR or the working folder. */
bool perf_write_jitdump(struct arena *arena, const struct perf_function *functions, size_t count);

#endif
