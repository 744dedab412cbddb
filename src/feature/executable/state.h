/* What the files of executable mode share.
 *
 *   executable.c     the hooks, and the state's life
 *   link.c           what the link does for the shared libraries, and keeps for the start
 *   start.c          taking the process over
 *   stale_pointers.c following copied variables from pointers that constructors made
 *   loader.c         dlopen and dlsym afterwards
 *   hide.c           exporting less, as without -rdynamic
 *   deferred_init.c  loading libraries without running their constructors
 *   ifuncs.c         nor their ifunc resolvers
 *   precedence.c     putting the program's libraries ahead of libc
 *   preempt.c        rewriting the libraries' slots and symbol tables */
#ifndef GRAFT_FEATURE_EXECUTABLE_STATE_H
#define GRAFT_FEATURE_EXECUTABLE_STATE_H

#include "feature/executable/deferred_init.h"
#include "feature/executable/executable.h"
#include "feature/executable/preempt.h"

/* Appended to a name, this makes the key under which extra_symbols holds its default version. */
#define DEFAULT_VERSION_KEY "@@"

struct executable {
  struct arena arena; /* whoever allocates from it sets arena.error first */
  struct deferred_init deferred;
  VECTOR(struct copied_import) copies;

  /* What the libraries are bound to besides the module's exports: hidden symbols that they need,
   * section bounds, versioned names, and named libraries' definitions that come ahead of libc's. */
  struct name_table extra_names;
  VECTOR(struct program_symbol) extra_symbols; /* by index in extra_names */
  bool has_versions;                           /* the program defines some NAME@VERSION */

  const struct exports *exports; /* the module's, from its start or its first dlopen on */
  struct preemption at_start;
  struct preemption for_plugins; /* does not change once has_plugins is set */
  atomic_bool has_plugins;
  pthread_mutex_t publishing;
  bool is_published;
};

/* The executable that has started. A shared library's calls of dlopen and dlsym have no other way
 * to find it. */
extern graft_module *process_program;

/* ---- executable.c ---- */

/* The link's state, made on first use. */
struct executable *executable_of(graft_link *link);

/* ---- link.c: hooks ---- */

void *executable_open_library(graft_link *link, const char *name);
bool executable_link(graft_link *link, struct target *target);
bool executable_claim_ifunc(graft_link *link, struct import *import);
bool executable_share_thread_locals(graft_link *link, struct tls_image *image, bool *is_shared);

/* ---- start.c ---- */

/* Carries out the copy relocations, and binds the loaded libraries to the module for good. */
bool executable_take_over(graft_module *module, graft_error **error);

/* NULL if the name has no extra symbol. */
const struct program_symbol *executable_extra(const struct executable *executable,
                                              struct name name);

struct program_symbol executable_symbol(const struct executable *executable,
                                        const struct export *entry);

/* A preemption by the module's symbols, with no patches planned yet. */
struct preemption executable_preemption(graft_module *module);

/* ---- stale_pointers.c ---- */

/* Call it once the variables are copied, and nothing can fail any more. */
void executable_update_stale_pointers(struct executable *executable);

/* ---- The processor's host/dlsym.S ---- */

/* The module's shared libraries call these in place of dlopen and dlsym. */
void *executable_library_dlopen(const char *name, int mode);
void *executable_library_dlsym(void *library, const char *name);

#endif
