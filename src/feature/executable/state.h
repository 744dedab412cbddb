/* What executable.c and executable_loader.c share. */
#ifndef GRAFT_FEATURE_EXECUTABLE_STATE_H
#define GRAFT_FEATURE_EXECUTABLE_STATE_H

#include "feature/executable/deferred_init.h"
#include "feature/executable/executable.h"
#include "feature/executable/preempt.h"

struct executable {
  struct arena arena; /* each use sets its error */
  struct deferred_init deferred;
  VECTOR(struct moved) moved;

  /* What the libraries must be pointed at besides the exports, by the index of its name. */
  struct name_table other_names;
  VECTOR(struct program_symbol) others;

  struct preemption at_start;
  struct preemption for_plugins; /* does not change once has_plugins is set */
  atomic_bool has_plugins;
  pthread_mutex_t publishing;
  bool is_published;
};

/* The one that has started, for calls from shared libraries, which bring no handle. */
extern const struct executable *process_executable;

struct program_symbol executable_symbol(const struct exports *exports, const struct export *entry);

/* With no patches yet. */
struct preemption executable_preemption(graft_module *module);

/* The module's shared libraries call this as dlsym. */
void *executable_library_dlsym(void *library, const char *name);

#endif
