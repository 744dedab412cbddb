/* Shared libraries that are loaded for a program that does not exist yet. Their constructors wait
 * for it, and their references to it stay unbound. */
#ifndef GRAFT_HOST_DORMANT_H
#define GRAFT_HOST_DORMANT_H

#include "host/patches.h"

struct dormant_library {
  struct loaded object;
  bool has_run;
};

/* One that the program names, rather than another's dependency. */
struct named_library {
  struct loaded object;
  void *handle;
};

/* A symbol that a library requires and that nothing loaded defines. */
struct library_need {
  const char *name;
  const char *library;
  bool is_thread_local;
};

/* Set patches.arena, whose error is where failures go, and zero the rest. */
struct dormant {
  struct patches patches; /* swapping them gives the libraries their constructors back */
  VECTOR(struct dormant_library) libraries;
  VECTOR(struct named_library) named;
  VECTOR(struct library_need) needs;
  bool uses_loader; /* one of them calls dlopen or dlsym */
};

/* As dlopen, into the global scope, where an executable's libraries are. */
void *dormant_open(struct dormant *dormant, const char *name);

/* Runs the constructors, each library's after those that it depends on. Swap the patches first. */
void dormant_construct(struct dormant *dormant, int argc, char **argv);

#endif
