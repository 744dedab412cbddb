/* What runs as a module starts and as it ends, in a native program's order. */
#ifndef GRAFT_RUNTIME_STARTUP_H
#define GRAFT_RUNTIME_STARTUP_H

#include "runtime/exit_handlers.h"
#include "runtime/memory/memory.h"

struct table {
  uint64_t address, size;
};

struct startup {
  struct table ifunc_slots, preinit_array, init_array, fini_array;
  uint64_t init, fini; /* the addresses of the .init and .fini code, or zero */
  void *dso_handle;    /* identifies the module to __cxa_atexit and the like; NULL if unused */
};

bool startup_resolve_ifuncs(const struct startup *startup, struct memory *memory,
                            const struct allocation *allocation, graft_error **error);

/* From here on, the destructors run at exit unless startup_finalize runs them sooner. They join
 * `handlers`, or glibc's own if that is NULL. */
bool startup_register_destructors(struct startup *startup, struct exit_handlers *handlers,
                                  graft_error **error);
void startup_run_preinit(const struct startup *startup, int argc, char **argv);
void startup_run_constructors(const struct startup *startup, int argc, char **argv);

/* Runs atexit handlers and destructors, and drops fork and quick-exit handlers. */
void startup_finalize(const struct startup *startup, struct exit_handlers *handlers);

#endif
