/* The end of a module's life.
 *
 * Unloading takes a module out of its session. Destroying it waits for its last hold, so that its
 * code outlives the modules that depend on it and the thread-local destructors that it is owed.
 *
 * Modules that were linked in stages can hold each other. Such a cycle is always unloaded in one
 * step, since each of its modules depends on all the others. That step drops the holds between
 * them and makes them a group, which is destroyed when the last of them has no hold left. */
#include "runtime/libraries.h"
#include "session/dependencies.h"
#include "session/object_map.h"
#include "session/scope.h"

/* ---- Destroying ---- */

void module_hold(graft_module *module) {
  if (module->holds++ == 0 && module->group)
    module->group->held_in_group++;
}

static graft_module *module_of(struct list *item) {
  return CONTAINER_OF(item, graft_module, in_session);
}

/* graft_session_free unloads the newest module first, and an older one's destructor may then pass
 * that module to graft_unload. So while the session closes, handles stay valid as zombies. */
static void free_handle(graft_module *module) {
  graft_session *session = module->session;
  if (LIKELY(!session->is_closing)) {
    module_free(module);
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
    module_free(zombie);
  }
}

/* What is left to do after some modules have been destroyed. */
struct remains {
  struct dependency *dependencies; /* whose holds must be released */
  uint32_t holds[SCRATCH_SLOTS];   /* that the modules had on each shard of the session */
};

static void destroy(graft_module *module, struct remains *remains) {
  graft_session *session = module->session;
  if (module->backend)
    module->backend->destroy(module);
  FOR_EACH_FEATURE_WITH (destroy, feature, &module->features)
    feature->destroy(module);
  memory_free(&session->memory, &module->allocation);
  object_map_free(module->object_map, &session->heap);
  exports_free(module->exports, &session->exports_heap);
  struct dependency **end = &module->dependencies;
  while (*end)
    end = &(*end)->next;
  *end = remains->dependencies;
  remains->dependencies = module->dependencies;
  remains->holds[module->shard - session->module_shards]++;
  free_handle(module);
}

/* Any module's destructors may call any other's code, so all of them run before anything is freed.
 * One may also give another module more to run, such as a thread-local's destructor. */
__attribute__((noinline)) static void destroy_group(graft_module *first, struct remains *remains) {
  for (graft_module *module = first; module; module = module->next_in_group) {
    module->group = NULL;
    module_hold(module);
  }
  for (bool has_run = true; has_run;) {
    has_run = false;
    for (graft_module *module = first; module; module = module->next_in_group)
      has_run |= module->backend->finalize(module);
  }
  for (graft_module *module = first, *next; module; module = next) {
    next = module->next_in_group;
    destroy(module, remains);
  }
}

static void drop_hold(graft_module *module, struct remains *remains) {
  if (--module->holds)
    return;
  graft_module *group = module->group;
  if (LIKELY(!group))
    destroy(module, remains);
  else if (--group->held_in_group == 0)
    destroy_group(group, remains);
}

/* A chain of modules can be as long as a session, so this is a loop rather than a recursion. */
static void release_remains(graft_session *session, struct remains *remains) {
  while (remains->dependencies) {
    struct dependency dependency = *remains->dependencies;
    heap_free(&session->heap, remains->dependencies, sizeof dependency);
    remains->dependencies = dependency.next;
    if (dependency.library)
      library_close(dependency.library);
    else
      drop_hold(dependency.module, remains);
  }
  for (size_t i = 0; i < SCRATCH_SLOTS; i++)
    for (; remains->holds[i]; remains->holds[i]--)
      session_release(session, &session->module_shards[i]);
}

void module_release(graft_module *module) {
  graft_session *session = module->session;
  struct remains remains = {0};
  drop_hold(module, &remains);
  release_remains(session, &remains);
}

/* ---- Unloading ---- */

/* Call with the lock held, as for the next three. */
static void detach(graft_module *module) {
  if (!list_is_empty(&module->in_session))
    module->shard->count--;
  list_remove(&module->in_session);
  scope_withdraw(module);
  dependencies_detach(module);
  module->is_unloaded = true;
}

/* Makes one group of the chain's modules that may be in a cycle. */
static void group_cycles(graft_module *chain) {
  graft_module *first = NULL;
  graft_module **end = &first;
  for (graft_module *module = chain; module; module = module->next_in_chain) {
    if (!module->may_be_in_cycle)
      continue;
    *end = module;
    end = &module->next_in_group;
    module->group = first;
    first->held_in_group++;
  }
  for (graft_module *module = first; module; module = module->next_in_group)
    dependencies_drop_within_group(module);
}

/* Returns the chain's last module. */
static graft_module *detach_each(graft_module *chain) {
  graft_module *last = NULL;
  for (graft_module *module = chain; module; module = module->next_in_chain)
    detach(last = module);
  if (UNLIKELY(last != chain))
    group_cycles(chain);
  return last;
}

/* Detaches a chain, and adds to its end the modules that were only waiting for it to go. */
static void detach_chain(graft_module *chain) {
  graft_module *last = detach_each(chain);
  for (const graft_module *module = chain; module; module = module->next_in_chain) {
    for (const struct dependency *item = module->dependencies; item; item = item->next) {
      graft_module *unused = item->module ? unused_chain(item->module) : NULL;
      if (unused) {
        last->next_in_chain = unused;
        last = detach_each(unused);
      }
    }
  }
}

static void finish_unloading(graft_module *chain) {
  while (chain) {
    graft_module *module = chain_pop(&chain);
    if (UNLIKELY(module->is_permanent) && module->is_linked)
      continue;
    if (module->backend && module->backend->unload)
      module->backend->unload(module);
    module_release(module);
  }
}

void module_discard(graft_module *module) {
  graft_session *session = module->session;
  struct remains remains = {0};
  session_lock(session);
  detach_chain(module);
  /* A link that was bound to this one holds it, and may in turn be held by it. None of this
   * module's code will run, so it can let go of everything now. */
  if (module->is_placed) {
    remains.dependencies = module->dependencies;
    module->dependencies = NULL;
  }
  session_unlock(session);
  finish_unloading(module);
  release_remains(session, &remains);
}

void module_release_dependency(graft_session *session, struct dependency *dependency) {
  session_lock(session);
  graft_module *unused = unused_chain(dependency->module);
  if (unused)
    detach_chain(unused);
  session_unlock(session);
  release_remains(session, &(struct remains){.dependencies = dependency});
  finish_unloading(unused);
}

/* NULL if there is none. */
static graft_module *newest_module(graft_session *session) {
  graft_module *newest = NULL;
  for (size_t i = 0; i < SCRATCH_SLOTS; i++) {
    struct list *modules = &session->module_shards[i].modules;
    graft_module *last = list_is_empty(modules) ? NULL : module_of(modules->previous);
    if (last && (!newest || last->serial > newest->serial))
      newest = last;
  }
  return newest;
}

void module_unload_all(graft_session *session) {
  for (;;) {
    session_lock(session);
    graft_module *chain = newest_module(session);
    if (chain && chain->may_be_in_cycle)
      chain = dependants_chain(chain);
    if (chain)
      detach_chain(chain);
    session_unlock(session);
    if (!chain)
      return;
    finish_unloading(chain);
  }
}

/* ---- The public calls ---- */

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

/* Each of these three chains the modules to unload, if there are any. The lock is held. */
typedef bool chain_maker(graft_module *module, graft_module **chain, graft_error **error);

static bool choose_alone(graft_module *module, graft_module **chain, graft_error **error) {
  if (!list_is_empty(&module->dependants)) {
    error_set(error, GRAFT_ERROR_IN_USE, "cannot unload %s: it is used by ", module->name);
    dependants_describe(module, error);
    return error_hint(error, "unload those first, or use graft_unload_with_dependants");
  }
  *chain = module;
  return true;
}

static bool choose_with_dependants(graft_module *module, graft_module **chain,
                                   graft_error **error) {
  bool can_unload = true;
  *chain = dependants_chain(module);
  for (const graft_module *item = *chain; item && can_unload; item = item->next_in_chain)
    can_unload = check_not_pinned(item, module, error);
  while (*chain && !can_unload)
    chain_pop(chain);
  return can_unload;
}

static bool choose_if_unused(graft_module *module, graft_module **chain, graft_error **error) {
  (void)error;
  module->is_given_up = true;
  scope_withdraw(module);
  *chain = unused_chain(module);
  return true;
}

static inline bool unload(graft_module *module, chain_maker *choose, graft_error **error) {
  error_reset(error);
  if (!module)
    return true;
  graft_module *chain = NULL;
  session_lock(module->session);
  bool succeeded = UNLIKELY(module->is_unloaded) ||
                   (check_not_pinned(module, module, error) && choose(module, &chain, error));
  if (chain)
    detach_chain(chain);
  session_unlock(module->session);
  finish_unloading(chain);
  return succeeded;
}

bool graft_unload(graft_module *module, graft_error **error) {
  return unload(module, choose_alone, error);
}

bool graft_unload_with_dependants(graft_module *module, graft_error **error) {
  return unload(module, choose_with_dependants, error);
}

bool graft_unload_when_unused(graft_module *module, graft_error **error) {
  return unload(module, choose_if_unused, error);
}

bool graft_run_destructors(graft_module *module, graft_error **error) {
  error_reset(error);
  if (!module)
    return true;
  if (module->flags & GRAFT_LINK_AS_EXECUTABLE)
    return error_set(error, GRAFT_ERROR_USAGE,
                     "%s is the process's executable, so its destructors run at exit",
                     module->name);
  if (module->backend->finalize)
    module->backend->finalize(module);
  return true;
}
