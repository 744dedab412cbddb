/* The state behind the public handles.
 *
 * A link runs in its own scratch arena with no lock held, and takes the session's lock only to look
 * at or change what links share. So links run side by side, and callbacks may call back in. */
#ifndef GRAFT_SESSION_SESSION_H
#define GRAFT_SESSION_SESSION_H

#include "backend/bpf/space.h"
#include "base/name_map.h"
#include "link/link.h"
#include "runtime/exit_handlers.h"
#include "runtime/memory/memory.h"
#include "session/exports.h"

struct graft_session {
  graft_session_options options;
  struct heap heap;
  struct memory memory;
  struct space_pool bpf_spaces;
  atomic_size_t holds;    /* the host's, and one for each module not yet destroyed */
  atomic_bool is_closing; /* graft_session_free has begun */

  /* memory.lock also guards the rest, and the fields of modules that say so. */
  struct list modules; /* oldest first */
  struct list zombies; /* what is left of the modules that were destroyed while closing */
  size_t module_count;
  size_t link_count;
  struct name_map definitions;           /* from graft_define */
  struct name_map published;             /* the exports of published modules */
  struct name_map process_symbols;       /* found by earlier links */
  struct name_map process_thread_locals; /* likewise */
  struct arena spare_arena;              /* warm scratch memory for the next link */
};

static inline void session_lock(graft_session *session) {
  lock_take(&session->memory.lock);
}

static inline void session_unlock(graft_session *session) {
  lock_release(&session->memory.lock);
}

/* Frees the session if that was its last hold. */
void session_release(graft_session *session);

/* One kind of module: native code, a BPF program, or an image for other addresses. */
struct backend {
  /* Runs link->link against this backend's target, and keeps the result in link->module. */
  bool (*link)(graft_link *link);

  /* May be NULL. Runs what must run before the module is used; on failure, none of it has run. */
  bool (*start)(graft_module *module, int argc, char **argv, graft_error **error);

  /* May be NULL. The host has unloaded the module, which others may still hold. */
  void (*unload)(graft_module *module);

  /* Runs destructors and frees the backend's part, also of a link that failed halfway. */
  void (*destroy)(graft_module *module);

  /* What graft_lookup returns for an export. */
  void *(*pointer_to)(const graft_module *module, const struct export *entry);
};

extern const struct backend native_backend;
extern const struct backend image_backend;
extern const struct backend bpf_backend;

/* Starting a native module in two steps, for a reload. The first runs no constructor, and leaves
 * the destructors to `owner`. The second cannot fail. */
bool native_prepare_start(graft_module *module, graft_module *owner, graft_error **error);
void native_construct(graft_module *module);

/* Something outside a module that must stay as long as it does. */
struct dependency {
  struct dependency *next;
  graft_module *user;
  struct list in_provider; /* among `module`'s dependants, until the user is unloaded */
  graft_module *module;    /* or NULL */
  void *library;           /* a dlopen handle, or NULL */
};

struct graft_module {
  graft_session *session;
  const struct backend *backend;
  struct exports *exports;
  struct dependency *dependencies;
  uint64_t entry;
  uint32_t flags;    /* graft_link_flag bits */
  atomic_uint holds; /* the host's, each dependant's, each pending thread-local destructor's */
  atomic_bool is_started;
  atomic_bool is_linked; /* graft_link_finish is done with it, constructors and all */

  /* Guarded by the session's lock. */
  bool is_unloaded;
  size_t serial; /* from 1, in the order of joining the session; 0 until then */
  struct list
      dependants; /* of those that use it: modules, newest first, and then links in progress */
  graft_module *next_in_chain;      /* only within graft_unload_with_dependants */
  struct list in_session;           /* on its own before the link ends and after unloading */
  struct publication *publications; /* one for each export, while published */
  struct list thread_destructors;   /* that threads still owe it */

  struct exit_handlers exit_handlers;
  struct allocation allocation; /* its native code and data; memory_free is not the backend's job */
  void *state;                  /* the backend's own; most native modules have none */
  struct thread_locals *thread_locals; /* NULL if it has none, and uses no library's */
  struct executable *executable;       /* NULL unless it has an executable's rights */
  struct gdb_entry *gdb_entry;         /* NULL unless GDB was told of it */
  struct generation *generation;       /* NULL unless it is reloadable, or a reload made it */
  char name[];
};

graft_module *module_new(graft_session *session, const char *name, graft_error **error);

/* Makes a linked module part of its session, and publishes it if it asked for that. */
bool module_commit(graft_module *module, graft_error **error);

/* Takes back a module that the host never got. */
void module_discard(graft_module *module);
void module_unload_all(graft_session *session);
void module_free_zombies(graft_session *session);

/* The loaded module that holds `address`, or NULL. Call with the session's lock held. */
graft_module *module_at(graft_session *session, uint64_t address);

/* Keeps the module's memory and static objects alive past graft_unload. */
void module_hold(graft_module *module);
/* Destroys the module if that was its last hold. */
void module_release(graft_module *module);

/* Records that `module`, which is being linked, uses `provider`. Call with the session's lock held.
 */
bool module_depend_on(graft_module *module, graft_module *provider, graft_error **error);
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
  graft_module *module; /* being made; NULL until graft_link_finish */
  const char *name;
  const char *entry_name;
  struct executable *executable; /* until the module takes it */
  struct plan *plan;             /* NULL unless the module is reloadable */
  graft_symbol entry;
  const struct graft_image_options *image_options; /* NULL unless the module is to be an image */
  struct vm_request *bpf;                          /* NULL until the host adds to it */
  VECTOR(struct bytes) mapped_files;
  VECTOR(void *) libraries; /* dlopen handles in search order, which the module keeps */
  VECTOR(struct fallback) fallbacks;
  uint32_t fallbacks_used;
  uint32_t libraries_kept; /* the module has taken this many over */
  bool uses_own_header;    /* see dladdr_shims.h */
};

/* inputs.c */
bool inputs_read_member(struct link *link, const char *path, struct bytes *bytes);
/* A target's `open_fallback`, for a target whose context is the graft_link. */
bool inputs_open_fallback(void *context, graft_graph *graph, const struct input **archive,
                          bool *done);
/* Hands the link's shared libraries over to its module. */
bool inputs_keep_libraries(graft_link *link);
void inputs_close(graft_link *link);

#endif
