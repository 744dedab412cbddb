/* Shared libraries that are loaded for a program that does not exist yet. Their constructors wait
 * for it, and their references to it stay unbound. */
#ifndef GRAFT_FEATURE_EXECUTABLE_DEFERRED_INIT_H
#define GRAFT_FEATURE_EXECUTABLE_DEFERRED_INIT_H

#include "feature/executable/ifuncs.h"

struct deferred_library {
  struct loaded object;
  bool has_run;
};

/* A library that is an input of the link, rather than another library's dependency. */
struct named_library {
  struct loaded object;
  void *handle;
};

/* A symbol that a library refers to and that nothing loaded defines. */
struct library_need {
  const char *name;
  const char *library;
  bool is_thread_local;
  bool is_optional; /* a weak reference or a section's bound, which need not be defined */
};

/* Set patches.arena, whose error is where failures go, and zero the rest. */
struct deferred_init {
  struct patches patches; /* swapping them gives the libraries their constructors back */
  VECTOR(struct deferred_library) libraries;
  VECTOR(struct named_library) named;
  VECTOR(struct library_need) needs;
  struct deferred_ifuncs ifuncs;
  unsigned loader_calls; /* the CALLS_ bits of the functions that any of them imports */
};

/* The dynamic loader's functions that can lead a library to the program's symbols. */
enum {
  CALLS_DLOPEN = 1,
  CALLS_DLSYM = 2,
  CALLS_DLMOPEN = 4,
  CALLS_DLVSYM = 8,
};

/* One of those bits, or zero. */
unsigned loader_call_named(const char *name);

/* Whether ld would define this name for a library that refers to it, as it does __start_X. */
bool is_exportable_bound(const char *name);

/* As dlopen, into the global scope, where an executable's libraries are. */
void *deferred_init_open(struct deferred_init *deferred, const char *name);

/* Runs the constructors, each library's after those that it depends on. Swap the patches first. */
void deferred_init_construct(struct deferred_init *deferred, int argc, char **argv);

#endif
