/* A shared library's ifunc resolver may call the program. The dynamic loader and dlsym would run it
 * while the program does not exist yet, so such a library's resolvers wait until it does. */
#ifndef GRAFT_FEATURE_EXECUTABLE_IFUNCS_H
#define GRAFT_FEATURE_EXECUTABLE_IFUNCS_H

#include "base/name.h"
#include "runtime/glibc/patches.h"

/* Set patches.arena, and zero the rest. */
struct deferred_ifuncs {
  VECTOR(struct loaded) libraries;
  struct patches patches; /* swapping them makes the libraries' exported ifuncs work again */
};

/* One of the weak references that the compiler's start-up files put in every library. */
static inline bool is_start_up_hook(const char *name) {
  return strcmp(name, "__gmon_start__") == 0 ||
         (after_prefix(name, "_ITM_") && strstr(name, "TMCloneTable"));
}

/* Whether the library has ifuncs, and refers to something that the program may define. */
bool ifuncs_must_wait(const struct loaded *library);

/* For a library that is about to be relocated: adds patches under which no resolver of its runs. */
bool ifuncs_plan_silence(struct patches *patches, const struct loaded *library);

/* For one that has been relocated. Its exported ifuncs look like plain functions from now on, so a
 * lookup returns the resolver's own address. */
bool ifuncs_defer(struct deferred_ifuncs *deferred, const struct loaded *library);

/* Whether `address` is such a resolver. */
bool ifuncs_is_resolver(const struct deferred_ifuncs *deferred, uint64_t address);

/* Runs the resolvers, and adds the patches that store their results in all loaded libraries. Swap
 * deferred->patches and bind the libraries to the program first. */
bool ifuncs_resolve(const struct deferred_ifuncs *deferred, struct patches *results);

#endif
