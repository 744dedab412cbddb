/* A module's life: made, committed, started, unloaded, destroyed.
 *
 * Unloading takes a module out of its session. Destroying it waits for its last hold, so that its
 * code outlives the modules that depend on it and the thread-local destructors that it is owed. */
#include "base/options.h"
#include "host/libraries.h"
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
  list_init(&module->thread_destructors);
  memcpy(module->name, name, size - sizeof *module);
  session->holds++;
  return module;
}

static bool add_dependency(graft_module *module, graft_module *provider, void *library,
                           graft_error **error) {
  struct dependency *dependency = heap_alloc(&module->session->heap, sizeof *dependency, error);
  if (!dependency)
    return false;
  *dependency = (struct dependency){module->dependencies, provider, library};
  module->dependencies = dependency;
  return true;
}

static bool depends_on(const graft_module *module, const graft_module *provider) {
  for (const struct dependency *item = module->dependencies; item; item = item->next)
    if (item->module == provider)
      return true;
  return false;
}

bool module_depend_on(graft_module *module, graft_module *provider, graft_error **error) {
  if (provider == module || depends_on(module, provider))
    return true;
  if (!add_dependency(module, provider, NULL, error))
    return false;
  provider->dependants++;
  provider->holds++;
  return true;
}

bool module_keep_library(graft_module *module, void *library, graft_error **error) {
  if (add_dependency(module, NULL, library, error))
    return true;
  library_close(library);
  return false;
}

bool module_commit(graft_module *module, graft_error **error) {
  graft_session *session = module->session;
  session_lock(session);
  bool is_committed = !(module->flags & GRAFT_LINK_PUBLISH) || scope_publish(module, error);
  if (is_committed) {
    list_insert_before(&session->modules, &module->in_session);
    session->module_count++;
    session->link_count++;
  }
  session_unlock(session);
  return is_committed;
}

void module_hold(graft_module *module) {
  module->holds++;
}

/* Frees the module, and returns what it depended on in front of `others`. */
static struct dependency *destroy(graft_module *module, struct dependency *others) {
  graft_session *session = module->session;
  if (module->backend)
    module->backend->destroy(module);
  memory_free(&session->memory, &module->allocation);
  exports_free(module->exports, &session->heap);
  struct dependency **end = &module->dependencies;
  while (*end)
    end = &(*end)->next;
  *end = others;
  struct dependency *all = module->dependencies;
  heap_free(&session->heap, module, module_size(module->name));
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
  for (const struct dependency *item = module->dependencies; item; item = item->next)
    if (item->module)
      item->module->dependants--;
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

static graft_module *module_of(struct list *item) {
  return CONTAINER_OF(item, graft_module, in_session);
}

static bool is_permanent(const graft_module *module) {
  return (module->flags & GRAFT_LINK_AS_EXECUTABLE) && module->is_started;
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
    if (!is_permanent(newest))
      finish_unloading(newest);
  }
}

/* Call with the lock held. A module's dependants are all newer than it is. */
static bool check_unloadable(graft_module *module, graft_error **error) {
  enum {
    MOST_NAMED = 20
  };
  if (is_permanent(module))
    return error_set(error, GRAFT_ERROR_IN_USE,
                     "cannot unload %s: it was started as the process's executable", module->name);
  if (!module->dependants)
    return true;
  error_set(error, GRAFT_ERROR_IN_USE, "cannot unload %s: it is used by ", module->name);
  uint32_t named = 0;
  for (struct list *item = module->in_session.next;
       item != &module->session->modules && named < min_u64(module->dependants, MOST_NAMED);
       item = item->next)
    if (depends_on(module_of(item), module))
      error_append(error, "%s%s", named++ ? ", " : "", module_of(item)->name);
  if (named == MOST_NAMED && module->dependants > named)
    error_append(error, " and %u more", module->dependants - named);
  else if (module->dependants > named)
    error_append(error, "%sa link in progress", named ? " and " : "");
  return error_hint(error, "unload those first, or use graft_unload_with_dependants");
}

bool graft_unload(graft_module *module, graft_error **error) {
  error_reset(error);
  if (!module)
    return true;
  session_lock(module->session);
  bool can_unload = check_unloadable(module, error);
  if (can_unload)
    detach(module);
  session_unlock(module->session);
  if (can_unload)
    finish_unloading(module);
  return can_unload;
}

/* Marks the module and whatever depends on it. False if one of them must stay, or has a dependant
 * that is not in the session yet. */
static bool mark_with_dependants(graft_module *first, graft_error **error) {
  struct list *end = &first->session->modules;
  size_t unseen = 0;
  graft_module *permanent = NULL;
  for (struct list *item = &first->in_session; item != end; item = item->next) {
    graft_module *module = module_of(item);
    module->is_marked = module == first;
    for (const struct dependency *use = module->dependencies; use; use = use->next) {
      if (use->module && use->module->is_marked) {
        module->is_marked = true;
        unseen--;
      }
    }
    unseen += module->is_marked ? module->dependants : 0;
    if (module->is_marked && is_permanent(module))
      permanent = module;
  }
  if (permanent)
    return check_unloadable(permanent, error);
  return !unseen || error_set(error, GRAFT_ERROR_IN_USE,
                              "cannot unload %s: a link in progress uses it", first->name);
}

bool graft_unload_with_dependants(graft_module *module, graft_error **error) {
  error_reset(error);
  if (!module)
    return true;
  graft_session *session = module->session;
  struct list doomed;
  list_init(&doomed);
  session_lock(session);
  bool can_unload = mark_with_dependants(module, error);
  for (struct list *item = &module->in_session, *next; item != &session->modules; item = next) {
    next = item->next;
    if (module_of(item)->is_marked && can_unload) {
      detach(module_of(item));
      list_insert_before(&doomed, item);
    }
    module_of(item)->is_marked = false;
  }
  session_unlock(session);
  while (!list_is_empty(&doomed)) {
    graft_module *newest = module_of(doomed.previous);
    session_lock(session);
    list_remove(&newest->in_session);
    session_unlock(session);
    finish_unloading(newest);
  }
  return can_unload;
}

bool graft_start(graft_module *module, int argc, char **argv, graft_error **error) {
  error_reset(error);
  static char *no_arguments[] = {"", NULL}; /* constructors may keep the pointer */
  if (atomic_exchange(&module->is_started, true))
    return error_set(error, GRAFT_ERROR_USAGE, "%s has been started already", module->name);
  return !module->backend->start ||
         module->backend->start(module, argv ? argc : 1, argv ? argv : no_arguments, error);
}

void *graft_lookup(const graft_module *module, const char *symbol) {
  const struct export *entry =
      module && symbol ? exports_find(module->exports, name_of(symbol)) : NULL;
  return entry ? module->backend->pointer_to(module, entry) : NULL;
}

void *graft_module_entry(const graft_module *module) {
  return (void *)(uintptr_t)module->entry;
}

const char *graft_module_name(const graft_module *module) {
  return module->name;
}

graft_module *module_at(graft_session *session, uint64_t address) {
  graft_module *module = memory_owner(&session->memory, address);
  return module && !list_is_empty(&module->in_session) ? module : NULL;
}

bool graft_symbolize(graft_session *session, const void *address, graft_location *location) {
  session_lock(session);
  graft_location ours = {.module = module_at(session, (uintptr_t)address)};
  const struct export *entry =
      ours.module ? exports_at(ours.module->exports, (uintptr_t)address) : NULL;
  if (entry) {
    ours.symbol = export_name(ours.module->exports, entry);
    ours.offset = (uintptr_t)address - entry->address;
  }
  session_unlock(session);
  options_write(location, &ours, sizeof ours);
  return ours.module != NULL;
}
