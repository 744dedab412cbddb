/* Hot reload: new versions of a running module's objects.
 *
 * Link the module with GRAFT_LINK_RELOADABLE. Each object that was an input of its own, rather than
 * a member of an archive, can then be replaced by name. Functions and variables keep their
 * addresses, variables keep their values, and calls reach the new code. docs/hot-reload.md has the
 * whole set of rules.
 *
 * A reload happens entirely or not at all. Other threads may run the module's code meanwhile. The
 * calls below work from any thread, but on one module at a time: a second one fails with
 * GRAFT_ERROR_IN_USE. The module must not be unloaded during any of them. */
#ifndef GRAFT_RELOAD_H
#define GRAFT_RELOAD_H

#include <graft/graft.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Replaces the object that was linked as `name`, or adds one if there is none. If the module has
 * just one object, `name` may be NULL. Keeps no pointer into `bytes`. */
GRAFT_API bool graft_reload(graft_module *module, const char *name, const void *bytes, size_t size,
                            graft_error **error);

/* A variable whose size has changed, and which must therefore move. */
typedef struct graft_migration {
  size_t size;
  const char *object;
  const char *symbol; /* as the new object spells it */
  const void *old_value;
  size_t old_size;
  void *new_value; /* holds the new static initialiser */
  size_t new_size;
} graft_migration;

/* Fills in the new value, or returns false to refuse the reload. It runs on the reloading thread
 * before any new code does. The reload may still fail, so it must leave the old value usable. */
typedef bool (*graft_migrator)(void *context, const graft_migration *migration);

typedef struct graft_reload_options {
  size_t size;
  graft_migrator migrate; /* without one, a change of size fails the reload */
  void *migrate_context;
} graft_reload_options;

/* Starts a reload of many objects. Add inputs and passes as to any link. graft_link_finish then
 * reloads and returns `module`, and graft_link_cancel gives up. */
GRAFT_API graft_link *graft_reload_new(graft_module *module, const graft_reload_options *options,
                                       graft_error **error);

/* Frees the code and constants that reloads have replaced. The host promises that no thread is
 * running that code or will return to it, and that nothing but the module's own static variables
 * points to those constants, such as string literals. Without this call, all of it stays until the
 * module is unloaded. */
GRAFT_API bool graft_reload_free_old(graft_module *module, graft_error **error);

#ifdef __cplusplus
}
#endif

#endif
