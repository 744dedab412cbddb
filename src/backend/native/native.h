/* The backend for code that runs on this process's own processor. */
#ifndef GRAFT_BACKEND_NATIVE_NATIVE_H
#define GRAFT_BACKEND_NATIVE_NATIVE_H

#include "runtime/startup.h"
#include "session/session.h"

extern const struct backend native_backend;

/* A native module's `state`. A module has one only if it has something to run at its start or end,
 * a __dso_handle, or thread-locals. For most modules `state` is NULL. */
struct native_module {
  struct startup startup;
  uint8_t start_steps_done; /* so that a start that failed can go on from there */
  struct exit_handlers exit_handlers;
  struct thread_locals *thread_locals; /* NULL if it has none, and uses no library's */
  struct list thread_destructors;      /* not yet run; under the session's lock */
};

/* The backend's part of a session, under the session's lock. */
struct native_session {
  struct name_map process_thread_locals; /* that earlier links found */
};

/* The backend's part of a link. */
struct native_link {
  struct target target;
  bool uses_own_header; /* see dladdr_shims.h */

  /* For a link that pauses: see staged.c. */
  bool is_staged;
  bool is_listed;
  VECTOR(graft_symbol) definitions, imports;
  VECTOR(graft_symbol) process_thread_locals;
  uint64_t fork_depth; /* when it was placed */
};

static inline struct native_link *native_link_of(graft_link *link) {
  return *link_backend_state(link, &native_backend);
}

/* Sets up the backend's part of a link that has been read. */
bool native_begin(graft_link *link);

/* Binds __dso_handle to the host's, if graft_define has given one. Call it before resolving. */
bool native_bind_dso_handle(graft_link *link);

/* In place of link_run, for a link that has paused. */
bool native_resume(graft_link *link);

/* The state of the link's module, which this makes if need be. NULL on failure. */
struct native_module *native_module_for(graft_link *link);

/* NULL if the module has no state. Any module that passes its __dso_handle to a shim has state. */
static inline struct native_module *native_module_of(const graft_module *module) {
  return module->state;
}

/* Whether the module is the process's program, rather than something like a library. */
static inline bool native_is_program(const graft_module *module) {
  return module->flags & GRAFT_LINK_AS_EXECUTABLE;
}

/* These start a child module in two steps. native_prepare_start runs the ifunc resolvers, and
 * registers the destructors with `owner`. native_construct runs the constructors, and cannot
 * fail. */
bool native_prepare_start(graft_module *module, graft_module *owner, graft_error **error);
void native_construct(graft_module *module, int argc, char **argv);

#endif
