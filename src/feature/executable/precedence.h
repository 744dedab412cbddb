/* Natively the libraries that a program names are searched before all others, libc included, which
 * is how -ljemalloc replaces malloc. graft loads them with dlopen, which puts them after libc. This
 * finds the names for which that changes the result. */
#ifndef GRAFT_FEATURE_EXECUTABLE_PRECEDENCE_H
#define GRAFT_FEATURE_EXECUTABLE_PRECEDENCE_H

#include "feature/executable/deferred_init.h"

struct override {
  const char *name;
  void *library; /* the dlopen handle whose definition should win */
};

struct overrides {
  struct arena *arena;
  VECTOR(struct override) list; /* a name may repeat */
};

bool precedence_find_overrides(const struct deferred_init *deferred, struct overrides *overrides);

/* An object's place in the native search order, by its dynamic section. The named libraries count
 * from 1, and all other objects share the rank after them. */
uint32_t precedence_rank(const struct deferred_init *deferred, const Elf64_Dyn *dynamic);

#endif
