/* The state behind the public handles.
 *
 * A link runs in its own scratch arena with no lock held, and takes the session's lock only to look
 * at or change what links share. So links can run in parallel, and the host's callbacks may call
 * graft. */
#ifndef GRAFT_SESSION_SESSION_H
#define GRAFT_SESSION_SESSION_H

#include "base/name_map.h"
#include "runtime/memory/memory.h"
#include "session/backend.h"
#include "session/exports.h"
#include "session/feature.h"
#include "session/scratch.h"

enum {
  RECENT_SYMBOLS = 128
};

/* The modules that threads made while they used one slot of the scratch memory. Threads that link
 * at once usually have different slots, and then do not write each other's cache lines. */
struct module_shard {
  /* One for each module not yet destroyed, and one that graft_session_free drops. */
  _Alignas(CACHE_LINE_BYTES) atomic_size_t holds;
  size_t count;        /* of `modules`; the session's lock guards both */
  struct list modules; /* oldest first */
};

/* Threads that link at once slow each other down by each cache line that one of them writes. So the
 * members that every link writes are few, and lie apart from those that it only reads. */
struct graft_session {
  graft_session_options options;
  graft_link_resolver link_resolver;  /* in place of options.resolver, with the same context */
  unsigned feature_members;           /* the features that options.flags alone turn on */
  atomic_bool has_names;              /* `definitions` or `published` has had one */
  atomic_bool has_dso_handle;         /* graft_define has defined __dso_handle */
  atomic_bool is_closing;             /* graft_session_free has begun */
  _Atomic uint64_t later_flags;       /* from graft_session_enable */
  uint64_t fork_depth;                /* one more in a forked child than in its parent */
  void *backend_states[MAX_BACKENDS]; /* see session_backend_state */
  struct exports_heap exports_heap;
  /* By hash, some of process_symbols, which links can read without the lock. */
  const struct definition *_Atomic recent_symbols[RECENT_SYMBOLS];

  /* `lock` guards this group, and the fields of modules that say so. */
  struct list zombies; /* the handles of the modules that were destroyed while closing */
  const void *hints[MEMORY_HINT_COUNT + 1]; /* see prefetch.c */
  size_t last_module_id;
  struct name_map definitions;     /* from graft_define */
  struct name_map published;       /* the exports of published modules */
  struct name_map resolved;        /* with GRAFT_SESSION_CACHE_RESOLVER */
  struct name_map process_symbols; /* a cache of dlsym's results */
  struct name_node *stale_symbols; /* a list of those that were dropped from it */

  struct memory memory;
  struct scratch scratch;
  struct module_shard module_shards[SCRATCH_SLOTS];

  /* The one line that all links write. memory.lock may be taken while `lock` is held. */
  _Alignas(CACHE_LINE_BYTES) size_t link_count; /* guarded by `lock` */
  struct lock lock;
  atomic_size_t held_shards; /* the session is freed when none has a hold */
  void *allocation;          /* within which the session is aligned */

  char padding[CACHE_LINE_BYTES];
  struct heap heap;
};

static inline void session_lock(graft_session *session) {
  lock_take(&session->lock);
}

static inline void session_unlock(graft_session *session) {
  lock_release(&session->lock);
}

/* Drops a hold on `shard`, and frees the session once no shard has one. */
void session_release(graft_session *session, struct module_shard *shard);

static inline bool session_uses_process(const graft_session *session) {
  return !(session->options.flags & GRAFT_SESSION_NO_PROCESS_SYMBOLS);
}

/* The backend's `session_state_size` bytes. */
static inline void *session_backend_state(const graft_session *session,
                                          const struct backend *backend) {
  return session->backend_states[backend_index(backend)];
}

/* A module or a shared library that must stay loaded for as long as `user` exists. */
struct dependency {
  struct dependency *next;
  graft_module *user;
  struct list in_provider; /* among `module`'s dependants, until the user is unloaded */
  graft_module *module;    /* or NULL */
  void *library;           /* a dlopen handle, or NULL */
};

struct graft_module {
  graft_session *session;
  struct module_shard *shard;
  const struct backend *backend;
  struct exports *exports;
  struct object_map *object_map; /* NULL unless it keeps local names */
  struct dependency *dependencies;
  uint64_t entry;
  /* NULL unless this is a child module: one that the host knows only as a part of `parent`. */
  graft_module *parent;
  uint32_t flags;    /* graft_link_flag bits */
  atomic_uint holds; /* the host's, each dependant's, each pending thread-local destructor's */
  atomic_uint held_in_group; /* in a group's first module: how many of the group have holds */
  atomic_bool is_started;
  atomic_bool is_linked;    /* graft_link_finish is done with it, constructors and all */
  atomic_bool is_permanent; /* the process relies on it, so it is never unloaded */

  /* Guarded by the session's lock. */
  bool is_unloaded;
  bool is_given_up; /* graft_unload_when_unused has been called on it */
  /* Its link paused after allocation, so other links can be bound to it before it finishes. */
  bool is_placed;
  bool has_thread_area; /* its thread-locals are placed, so links can be bound to them too */
  /* Both are set when it is bound to an unfinished link, and each is inherited from the modules
   * that it is bound to. may_be_in_cycle is never cleared, and is also set for lazy code.
   * may_need_unfinished is cleared once all those links are known to have finished. */
  bool may_be_in_cycle, may_need_unfinished;
  size_t id;                   /* unique in the session; 0 until a definition needs one */
  size_t serial;               /* from 1, in the order of joining the session; 0 until then */
  struct list dependants;      /* its users: modules, newest first, and then links in progress */
  graft_module *next_in_chain; /* see dependants_chain */
  struct list in_session;      /* in its shard, the zombies, or a reload's generations */
  struct publication *publications; /* one for each export, while published */

  /* For unloaded modules that are destroyed together: see unload.c. */
  graft_module *group; /* the first of them, or NULL */
  graft_module *next_in_group;

  struct allocation allocation; /* its memory in this process, which the session frees */
  void *state;                  /* the backend's own, or NULL */
  struct feature_set features;
  char name[];
};

graft_module *module_new(graft_session *session, const char *name, graft_error **error);
/* Lets features attach their state to the module. */
bool module_add_feature_states(graft_module *module, graft_error **error);
void module_free(graft_module *module);

/* Makes a linked module part of its session, and publishes it if it asked for that. */
bool module_commit(graft_module *module, graft_error **error);

/* What constructors get, unless the host passes graft_start other arguments. */
char **process_arguments(int *argc);

/* Unloads a module that was never returned to the host: one whose link or start failed, or a child
 * module. */
void module_discard(graft_module *module);
void module_unload_all(graft_session *session);
void module_free_zombies(graft_session *session);

/* The module whose own memory holds `address`, which may be a child module. NULL unless it is
 * loaded, or its link is placed. Call with the session's lock held. */
graft_module *module_holding(graft_session *session, uint64_t address);

/* The same, but gives a child module's parent. */
graft_module *module_at(graft_session *session, uint64_t address);

/* Keeps the module's memory and static objects alive past graft_unload. */
void module_hold(graft_module *module);
/* Destroys the module if that was its last hold. */
void module_release(graft_module *module);

/* Records that `module`, which is being linked, uses `provider`. Call with the session's lock held.
 */
bool module_depend_on(graft_module *module, graft_module *provider, graft_error **error);
/* Frees a dependency that has ended. If graft_unload_when_unused was called on dependency->module
 * and that is now unused, this unloads it. */
void module_release_dependency(graft_session *session, struct dependency *dependency);
/* Takes over a dlopen handle, even on failure. */
bool module_keep_library(graft_module *module, void *library, graft_error **error);

struct fallback {
  const char *name;
  bool is_path;   /* or else a name for the dynamic loader */
  uint64_t flags; /* graft_input_flag bits */
};

struct graft_link {
  struct link link;
  struct arena arena; /* holds this struct too */
  graft_session *session;
  graft_module *module; /* being made; NULL until link_begin */
  const char *name;
  const char *entry_name;
  graft_symbol entry;
  const struct backend *backend;      /* NULL until a public call or the inputs decide */
  void *backend_states[MAX_BACKENDS]; /* see link_backend_state */
  struct feature_set features;
  void *feature_states[MAX_FEATURES];
  VECTOR(struct bytes) mapped_files;
  uint64_t file_bytes;      /* of the objects and archives that were added as files */
  VECTOR(void *) libraries; /* dlopen handles in search order, which the module keeps */
  VECTOR(struct fallback) fallbacks;
  uint32_t fallbacks_used;
  uint32_t libraries_kept; /* the module has taken this many over */
  bool has_as_needed_library;
  uint64_t session_flags; /* as they were when the link began */
  bool is_paused;         /* between the calls of <graft/staged.h> */
  bool keeps_local_names; /* as with GRAFT_SESSION_KEEP_LOCAL_NAMES */
};

/* A pointer that the link keeps for the backend, NULL at first. It can be set before the link's
 * backend is decided, to hold options. */
static inline void **link_backend_state(graft_link *link, const struct backend *backend) {
  return &link->backend_states[backend_index(backend)];
}

/* link.c. Makes the link's module, reads its inputs and chooses its backend. */
bool link_begin(graft_link *link);

/* inputs.c */
bool inputs_read_member(struct link *link, const char *path, struct bytes *bytes);
bool inputs_open_fallback(struct link *link, const struct input **archive, bool *done);
/* Hands the link's shared libraries over to its module. */
bool inputs_keep_libraries(graft_link *link);
void inputs_close(graft_link *link);

#endif
