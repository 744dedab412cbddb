/* A feature is an optional part of the library, such as hot reload. The session and the backends
 * know it only by this table of hooks, any of which may be NULL.
 *
 * A link calls the hooks of the features that its flags or its session's turn on. A module calls
 * those of the features that have attached state to it. So a plain link runs none of their code. */
#ifndef GRAFT_SESSION_FEATURE_H
#define GRAFT_SESSION_FEATURE_H

#include "link/link.h"

enum {
  MAX_FEATURES = 5
};

struct tls_image;

struct feature {
  const char *name;               /* for messages */
  const char *missing_option;     /* set in the stand-in for a feature that the build lacks */
  uint64_t link_flags;            /* any of these graft_link_flag bits turns it on */
  uint64_t session_flags;         /* so does any of these graft_session_flag bits */
  uint64_t implied_session_flags; /* session flags that the feature turns on in turn */
  unsigned formats; /* a bit for each object format whose imports turn it on; never ELF */

  /* ---- For a link, in the order in which they are called ---- */

  /* In place of library_open, for a library that is an input rather than a fallback. */
  void *(*open_library)(graft_link *link, const char *name);

  /* The link has its module, and has not read its inputs yet. */
  bool (*prepare)(graft_link *link);

  /* The link has succeeded, and its module has its exports. */
  bool (*linked)(graft_link *link);

  /* In place of module_commit. It may set link->module to another module for the host to get. */
  bool (*commit)(graft_link *link);

  /* The link ends, however far it came. Frees what was not handed over to the module. */
  void (*end_link)(graft_link *link);

  /* ---- For a native link ---- */

  /* In place of link_run. */
  bool (*run)(graft_link *link, struct target *target);

  /* Comes first in the search order. Returns true to end the search, with or without a result. */
  bool (*claim_import)(graft_link *link, struct import *import);

  /* In place of `find_by_name`, which searches the process and the link's shared libraries. */
  bool (*find_in_host)(graft_link *link, struct import *import,
                       bool (*find_by_name)(graft_link *link, struct import *import));

  /* As shims_find. */
  bool (*find_shim)(struct import *import);

  /* Sets *is_shared if shared libraries may use the link's thread-locals. It may list them in the
   * image, for the dynamic loader to find. */
  bool (*share_thread_locals)(graft_link *link, struct tls_image *image, bool *is_shared);

  /* ---- For a module ---- */

  /* In place of looking in the module's exports. */
  void *(*lookup)(const graft_module *module, const char *symbol);

  /* The link of `user` has found `import` among the exports of *provider, which is the feature's
   * module. This may change the address, and the provider to a child module. No lock is held. */
  bool (*find_export)(graft_module *user, struct import *import, graft_module **provider,
                      graft_error **error);

  /* The module's destructors have run. Frees the feature's state. */
  void (*destroy)(graft_module *module);

  /* ---- For a native module ---- */

  /* The module is about to start, and its constructors will get `argc` and `argv`. */
  bool (*note_arguments)(graft_module *module, int argc, char **argv, graft_error **error);

  /* Before any of its code runs, ifunc resolvers included. */
  bool (*start)(graft_module *module, graft_error **error);

  /* For the process's program, between its .preinit_array and its constructors. */
  void (*construct_libraries)(graft_module *module, int argc, char **argv);

  /* What the module's own call of dlsym returns, given what the dynamic loader found. */
  void *(*adjust_dlsym)(const graft_module *module, void *library, const char *name, void *address);
};

/* Ends with NULL. registry.c defines it. */
extern const struct feature *const features[];

/* The features of one link or module, by their positions in `features`. */
struct feature_set {
  unsigned members; /* one bit for each */
  void **states;    /* MAX_FEATURES of them, or NULL in a module whose link began with no feature */
};

static inline size_t feature_index(const struct feature *feature) {
  size_t index = 0;
  while (features[index] != feature)
    index++;
  return index;
}

/* NULL if the feature has attached none. */
static inline void *feature_state(const struct feature_set *set, const struct feature *feature) {
  return set->states ? set->states[feature_index(feature)] : NULL;
}

/* Adds the feature to the set with that state. Given NULL, takes it out. The set must have
 * `states`, as a module has if the feature was in its link from the start. */
static inline void feature_attach(struct feature_set *set, const struct feature *feature,
                                  void *state) {
  size_t index = feature_index(feature);
  set->states[index] = state;
  set->members = (set->members & ~(1U << index)) | (unsigned)(state != NULL) << index;
}

/* Runs the next statement for each `feature` of the set that has `hook`. It may return, but
 * `break` goes on to the next feature. */
#define FOR_EACH_FEATURE_WITH(hook, feature, set)                                                  \
  for (unsigned feature##_rest = (set)->members; UNLIKELY(feature##_rest);                         \
       feature##_rest &= feature##_rest - 1)                                                       \
    for (const struct feature *feature = features[__builtin_ctz(feature##_rest)];                  \
         feature && feature->hook; feature = NULL)

/* Sets *members to the features that these flags turn on. If the build lacks one of them, this
 * fails with an error that names it. */
bool features_select(uint64_t session_flags, uint64_t link_flags, unsigned *members,
                     graft_error **error);

/* The features that objects of these formats turn on. */
unsigned features_of_formats(unsigned formats);

/* Fails because `what` needs a part that the build left out with the CMake option `option`. */
bool fail_not_built(graft_error **error, const char *what, const char *option);

#endif
