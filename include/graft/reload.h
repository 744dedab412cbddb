/* Hot reload: new versions of a running module's objects.
 *
 * Link the module with GRAFT_LINK_RELOADABLE. Each object that was an input of its own can then be
 * replaced by name, and so can each archive that was added with GRAFT_INPUT_RELOADABLE. Functions
 * and variables keep their addresses, variables keep their values, and calls reach the new code. An
 * edit that graft cannot be sure to carry out is refused. docs/hot-reload.md has the rules.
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

/* A variable that must move, because its size has changed or, by its DWARF, its type or a struct
 * that it leads to. */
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
  graft_migrator migrate; /* without one, a change of size or type fails the reload */
  void *migrate_context;
} graft_reload_options;

/* Starts a reload of many objects. Add inputs and passes as to any link. graft_link_finish then
 * reloads and returns `module`, and graft_link_cancel gives up. */
GRAFT_API graft_link *graft_reload_new(graft_module *module, const graft_reload_options *options,
                                       graft_error **error);

enum graft_reload_flag {
  /* Where a variable's initialiser has changed, write the new value to each of its fields that
   * still holds the old one. */
  GRAFT_RELOAD_APPLY_INITIALISERS = 1 << 0,
  /* The inputs are all of the program's objects and reloadable archives. Those whose bytes are the
   * same are passed over, and those that are missing are removed from the program. */
  GRAFT_RELOAD_WHOLE_PROGRAM = 1 << 1,
};

/* Sets graft_reload_flag bits for a link from graft_reload_new. */
GRAFT_API bool graft_reload_set_flags(graft_link *link, uint64_t flags);

/* Later versions may add kinds. */
typedef enum graft_reload_event_kind {
  GRAFT_RELOAD_OBJECT_REPLACED = 1,
  GRAFT_RELOAD_OBJECT_ADDED = 2,
  GRAFT_RELOAD_OBJECT_REMOVED = 3,

  /* The variable's initialiser has changed, and: */
  GRAFT_RELOAD_INITIALISER_IGNORED = 4,     /* GRAFT_RELOAD_APPLY_INITIALISERS was not given */
  GRAFT_RELOAD_INITIALISER_APPLIED = 5,     /* the variable has the new value */
  GRAFT_RELOAD_INITIALISER_OVERWRITTEN = 6, /* a field kept what the program had stored there */
  /* It is code, or is a thread-local's, and cannot be applied. In an optimised object the variable
   * may be unknown. */
  GRAFT_RELOAD_INITIALISER_NOT_RUN = 7,

  GRAFT_RELOAD_RUNNING_FUNCTION = 8, /* `main` has changed, but goes on in its old code */
  /* The function has changed, but a running function of the same optimised object goes on calling
   * its old code. */
  GRAFT_RELOAD_OLD_CODE_CALLED = 9,
} graft_reload_event_kind;

typedef struct graft_reload_event {
  size_t size;
  uint64_t kind;      /* a graft_reload_event_kind */
  const char *object; /* a member of an archive is "ARCHIVE(MEMBER)" */
  const char *symbol; /* may be NULL */
} graft_reload_event;

/* Hears of each event once the reload has succeeded, on the reloading thread. The objects come
 * first. The event and its strings last until it returns. */
typedef void (*graft_reload_reporter)(void *context, const graft_reload_event *event);

/* For a link from graft_reload_new. */
GRAFT_API bool graft_reload_set_reporter(graft_link *link, graft_reload_reporter report,
                                         void *context);

/* Frees the code and constants that reloads have replaced. The host promises that no thread is
 * running that code or will return to it, and that nothing but the module's own static variables
 * points to those constants, such as string literals. Without this call, all of it stays until the
 * module is unloaded. */
GRAFT_API bool graft_reload_free_old(graft_module *module, graft_error **error);

#ifdef __cplusplus
}
#endif

#endif
