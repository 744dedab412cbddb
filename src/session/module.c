/* A module's life: made, committed, started, unloaded, destroyed.
 *
 * Unloading takes a module out of its session. Destroying it waits for its last hold, so that its
 * code outlives the modules that depend on it and the thread-local destructors that it is owed. */
#include "base/options.h"
#include "runtime/libraries.h"
#include "session/dependencies.h"
#include "session/object_map.h"
#include "session/scope.h"

static size_t module_size(const char *name) {
  return sizeof(graft_module) + strlen(name) + 1;
}

graft_module *module_new(graft_session *session, const char *name, graft_error **error) {
  size_t size = module_size(name);
  graft_module *module = heap_alloc(&session->heap, size, error);
  if (!module)
    return NULL;
  *module = (graft_module){.session = session, .holds = 1};
  list_init(&module->in_session);
  list_init(&module->dependants);
  memcpy(module->name, name, size - sizeof *module);
  session->holds++;
  return module;
}

bool module_commit(graft_module *module, graft_error **error) {
  graft_session *session = module->session;
  session_lock(session);
  bool is_committed = !(module->flags & GRAFT_LINK_PUBLISH) || scope_publish(module, error);
  if (is_committed) {
    list_insert_before(&session->modules, &module->in_session);
    session->module_count++;
    module->serial = ++session->link_count;
    dependencies_commit(module);
  }
  session_unlock(session);
  return is_committed;
}

void module_hold(graft_module *module) {
  module->holds++;
}

static graft_module *module_of(struct list *item) {
  return CONTAINER_OF(item, graft_module, in_session);
}

/* graft_session_free unloads the newest module first, and an older one's destructor may then pass
 * that module to graft_unload. So while the session closes, handles stay valid as zombies. */
static void free_handle(graft_module *module) {
  graft_session *session = module->session;
  if (!session->is_closing) {
    heap_free(&session->heap, module, module_size(module->name));
    return;
  }
  session_lock(session);
  module->exports = NULL;
  list_insert_before(&session->zombies, &module->in_session);
  session_unlock(session);
}

void module_free_zombies(graft_session *session) {
  while (!list_is_empty(&session->zombies)) {
    graft_module *zombie = module_of(session->zombies.next);
    list_remove(&zombie->in_session);
    heap_free(&session->heap, zombie, module_size(zombie->name));
  }
}

/* Frees the module, and returns what it depended on in front of `others`. */
static struct dependency *destroy(graft_module *module, struct dependency *others) {
  graft_session *session = module->session;
  if (module->backend)
    module->backend->destroy(module);
  FOR_EACH_FEATURE_WITH (destroy, feature, &module->features)
    feature->destroy(module);
  memory_free(&session->memory, &module->allocation);
  exports_free(module->exports, &session->heap);
  object_map_free(module->object_map, &session->heap);
  struct dependency **end = &module->dependencies;
  while (*end)
    end = &(*end)->next;
  *end = others;
  struct dependency *all = module->dependencies;
  free_handle(module);
  return all;
}

void module_release(graft_module *module) {
  graft_session *session = module->session;
  if (--module->holds)
    return;
  /* A chain of modules can be as long as a session, so this is a loop rather than a recursion. */
  for (struct dependency *pending = destroy(module, NULL); pending;) {
    struct dependency dependency = *pending;
    heap_free(&session->heap, pending, sizeof *pending);
    pending = dependency.next;
    if (dependency.library) {
      library_close(dependency.library);
    } else if (--dependency.module->holds == 0) {
      pending = destroy(dependency.module, pending);
      session->holds--;
    }
  }
  session_release(session);
}

/* Call with the lock held. */
static void detach(graft_module *module) {
  if (!list_is_empty(&module->in_session))
    module->session->module_count--;
  list_remove(&module->in_session);
  scope_withdraw(module);
  dependencies_detach(module);
  module->is_unloaded = true;
}

static void finish_unloading(graft_module *module) {
  if (module->backend && module->backend->unload)
    module->backend->unload(module);
  module_release(module);
}

void module_discard(graft_module *module) {
  session_lock(module->session);
  detach(module);
  session_unlock(module->session);
  finish_unloading(module);
}

void module_unload_all(graft_session *session) {
  for (;;) {
    session_lock(session);
    graft_module *newest =
        list_is_empty(&session->modules) ? NULL : module_of(session->modules.previous);
    if (newest)
      detach(newest);
    session_unlock(session);
    if (!newest)
      return;
    if (!newest->is_permanent)
      finish_unloading(newest);
  }
}

/* Whether something other than a dependant keeps `module` loaded, and so `wanted` too. */
static bool check_not_pinned(const graft_module *module, const graft_module *wanted,
                             graft_error **error) {
  const char *reason = module->is_permanent ? "was started as the process's executable"
                       : !module->is_linked ? "is still being linked"
                                            : NULL;
  if (!reason)
    return true;
  if (module == wanted)
    return error_set(error, GRAFT_ERROR_IN_USE, "cannot unload %s: it %s", wanted->name, reason);
  return error_set(error, GRAFT_ERROR_IN_USE, "cannot unload %s: it is used by %s, which %s",
                   wanted->name, module->name, reason);
}

/* Call with the lock held. */
static bool check_unloadable(graft_module *module, graft_error **error) {
  if (!check_not_pinned(module, module, error))
    return false;
  if (list_is_empty(&module->dependants))
    return true;
  error_set(error, GRAFT_ERROR_IN_USE, "cannot unload %s: it is used by ", module->name);
  dependants_describe(module, error);
  return error_hint(error, "unload those first, or use graft_unload_with_dependants");
}

bool graft_unload(graft_module *module, graft_error **error) {
  error_reset(error);
  if (!module)
    return true;
  session_lock(module->session);
  bool was_unloaded = module->is_unloaded;
  bool can_unload = !was_unloaded && check_unloadable(module, error);
  if (can_unload)
    detach(module);
  session_unlock(module->session);
  if (can_unload)
    finish_unloading(module);
  return can_unload || was_unloaded;
}

/* Detaches the whole chain, or else takes it apart. Call with the lock held. */
static bool detach_chain(graft_module **chain, const graft_module *wanted, graft_error **error) {
  bool can_unload = true;
  for (const graft_module *item = *chain; item && can_unload; item = item->next_in_chain)
    can_unload = check_not_pinned(item, wanted, error);
  for (graft_module *item = *chain; item && can_unload; item = item->next_in_chain)
    detach(item);
  while (*chain && !can_unload)
    chain_pop(chain);
  return can_unload;
}

bool graft_unload_with_dependants(graft_module *module, graft_error **error) {
  error_reset(error);
  if (!module)
    return true;
  graft_session *session = module->session;
  session_lock(session);
  graft_module *doomed = module->is_unloaded ? NULL : dependants_chain(module);
  bool can_unload = detach_chain(&doomed, module, error);
  session_unlock(session);
  while (doomed)
    finish_unloading(chain_pop(&doomed));
  return can_unload;
}

/* The arguments until note_process_arguments has run. The NULLs end argv, and stand for the empty
 * environment and auxiliary vector that follow it on the initial stack. */
static char *no_arguments[] = {"", NULL, NULL, NULL, NULL};
static char **process_argv = no_arguments;
static int process_argc = 1;

/* Runtimes such as Go's and Rust's take their arguments from those of a constructor, and some walk
 * on from there to the environment. */
__attribute__((constructor(101))) static void note_process_arguments(int argc, char **argv) {
  process_argc = argc;
  process_argv = argv;
}

bool graft_start(graft_module *module, int argc, char **argv, graft_error **error) {
  error_reset(error);
  if (!module)
    return error_set(error, GRAFT_ERROR_USAGE, "graft_start needs a module, and got NULL");
  if (atomic_exchange(&module->is_started, true))
    return error_set(error, GRAFT_ERROR_USAGE, "%s has been started already", module->name);
  return !module->backend->start || module->backend->start(module, argv ? argc : process_argc,
                                                           argv ? argv : process_argv, error);
}

void *graft_lookup(const graft_module *module, const char *symbol) {
  if (!module || !symbol)
    return NULL;
  FOR_EACH_FEATURE_WITH (lookup, feature, &module->features)
    return feature->lookup(module, symbol);
  if (!module->exports || !module->backend->pointer_to)
    return NULL;
  const struct export *entry = exports_find(module->exports, name_of(symbol));
  return entry ? module->backend->pointer_to(module, entry) : NULL;
}

void *graft_module_entry(const graft_module *module) {
  return module ? (void *)(uintptr_t)module->entry : NULL;
}

const char *graft_module_name(const graft_module *module) {
  return module->name;
}

graft_module *module_holding(graft_session *session, uint64_t address) {
  /* Only the memory's lock keeps an unloaded module from being freed while we look at it. */
  lock_take(&session->memory.lock);
  graft_module *module = memory_owner(&session->memory, address);
  bool is_loaded = module && module->serial && !module->is_unloaded &&
                   !(module->parent && module->parent->is_unloaded);
  lock_release(&session->memory.lock);
  return is_loaded ? module : NULL;
}

static graft_module *hosts_handle(graft_module *module) {
  return module && module->parent ? module->parent : module;
}

graft_module *module_at(graft_session *session, uint64_t address) {
  return hosts_handle(module_holding(session, address));
}

bool graft_symbolize(graft_session *session, const void *address, graft_location *location) {
  session_lock(session);
  graft_module *holder = module_holding(session, (uintptr_t)address);
  graft_location ours = {.module = hosts_handle(holder)};
  const struct export *entry = holder ? exports_at(holder->exports, (uintptr_t)address) : NULL;
  if (holder)
    ours.object = object_map_find(holder->object_map, (uintptr_t)address);
  if (entry) {
    ours.symbol = export_name(holder->exports, entry);
    ours.offset = (uintptr_t)address - entry->address;
  }
  session_unlock(session);
  options_write(location, &ours, sizeof ours);
  return ours.module != NULL;
}
