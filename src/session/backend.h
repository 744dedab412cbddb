/* A backend makes one kind of module: native code, a BPF program, an image for other addresses. */
#ifndef GRAFT_SESSION_BACKEND_H
#define GRAFT_SESSION_BACKEND_H

#include "session/exports.h"

enum {
  MAX_BACKENDS = 4
};

/* Only `link` and `destroy` are required. */
struct backend {
  /* Whether a link that has read its inputs is for this backend. A backend without `accepts` is
   * used only if a public call sets link->backend. */
  bool (*accepts)(const graft_link *link);

  /* Runs link->link against this backend's target, and keeps the result in link->module. */
  bool (*link)(graft_link *link);

  /* Runs what must run before the module is used. If it fails, it can be called again. */
  bool (*start)(graft_module *module, int argc, char **argv, graft_error **error);

  /* The host has unloaded the module, which others may still hold. */
  void (*unload)(graft_module *module);

  /* Runs the destructors that are due so far, and returns whether there were any. */
  bool (*finalize)(graft_module *module);

  /* Runs destructors and frees module->state. It is also called for the module of a failed link. */
  void (*destroy)(graft_module *module);

  /* What graft_lookup returns for an export. Without this, it returns NULL. */
  void *(*pointer_to)(const graft_module *module, const struct export *entry);

  /* Whether an exported function is machine code in the module's memory, which perf may read. */
  bool (*is_machine_code)(const graft_link *link, const struct export *function);

  /* The linked bytes run at the graph's addresses, so the objects' debugging sections apply. */
  bool runs_in_place;

  /* Its links can use shared libraries. If not, fallbacks that are shared libraries are skipped. */
  bool uses_libraries;

  /* Each session keeps this many bytes for the backend, all zeros at first, and calls
   * `end_session` once its last module is destroyed. */
  size_t session_state_size;
  void (*end_session)(graft_session *session);
};

/* Ends with NULL. registry.c defines it. */
extern const struct backend *const backends[];

static inline size_t backend_index(const struct backend *backend) {
  size_t index = 0;
  while (UNLIKELY(backends[index] != backend))
    index++;
  return index;
}

#endif
