/* Which modules use which. Every call takes time in proportion to the modules that it concerns,
 * however many the session holds. */
#include "session/dependencies.h"

#include "runtime/libraries.h"

static struct dependency *dependency_of(struct list *item) {
  return CONTAINER_OF(item, struct dependency, in_provider);
}

static struct dependency *add(graft_module *module, graft_error **error) {
  struct dependency *dependency = heap_alloc(&module->session->heap, sizeof *dependency, error);
  if (!dependency)
    return NULL;
  *dependency = (struct dependency){.next = module->dependencies, .user = module};
  list_init(&dependency->in_provider);
  module->dependencies = dependency;
  return dependency;
}

/* A link may use many modules, and a module may have many dependants, but few links run at once.
 * If many are paused this gives up, which only costs a second record of the dependency. */
static bool link_depends_on(const graft_module *module, const graft_module *provider) {
  enum {
    MOST_SEARCHED = 64
  };
  struct list *item = provider->dependants.previous;
  for (size_t i = 0; i < MOST_SEARCHED && item != &provider->dependants; i++) {
    const graft_module *user = dependency_of(item)->user;
    if (user == module || user->serial)
      return user == module;
    item = item->previous;
  }
  return false;
}

bool module_depend_on(graft_module *module, graft_module *provider, graft_error **error) {
  if (provider == module || link_depends_on(module, provider))
    return true;
  struct dependency *dependency = add(module, error);
  if (!dependency)
    return false;
  dependency->module = provider;
  list_insert_before(&provider->dependants, &dependency->in_provider);
  module_hold(provider);
  /* The first module of a cycle to finish was bound to an unfinished link, and each of the others
   * to an unfinished link or to a marked module. So the marks cover every cycle. */
  module->may_be_in_cycle |= !provider->serial || provider->may_be_in_cycle;
  module->may_need_unfinished |= !provider->serial || provider->may_need_unfinished;
  return true;
}

bool module_keep_library(graft_module *module, void *library, graft_error **error) {
  struct dependency *dependency = add(module, error);
  if (dependency)
    dependency->library = library;
  else
    library_close(library);
  return dependency != NULL;
}

void dependencies_commit(graft_module *module) {
  for (struct dependency *item = module->dependencies; item; item = item->next) {
    list_remove(&item->in_provider);
    if (item->module)
      list_insert_before(item->module->dependants.next, &item->in_provider);
  }
}

void dependencies_detach(graft_module *module) {
  for (struct dependency *item = module->dependencies; item; item = item->next)
    list_remove(&item->in_provider);
}

static bool depends_on(const graft_module *module, const graft_module *provider) {
  for (const struct dependency *item = module->dependencies; item; item = item->next)
    if (item->module == provider)
      return true;
  return false;
}

void dependencies_hand_over(graft_module *module, graft_module *heir) {
  for (struct dependency **link = &module->dependencies, *item; (item = *link);) {
    if (!item->module) {
      link = &item->next;
      continue;
    }
    *link = item->next;
    list_remove(&item->in_provider);
    if (item->module == heir || depends_on(heir, item->module)) {
      item->module->holds--;
      heap_free(&module->session->heap, item, sizeof *item);
    } else {
      item->user = heir;
      item->next = heir->dependencies;
      heir->dependencies = item;
      list_insert_before(item->module->dependants.next, &item->in_provider);
    }
  }
}

bool dependencies_replace(graft_module *module, graft_module *provider, struct dependency **old,
                          graft_error **error) {
  struct dependency *current = module->dependencies;
  if (current && current->module == provider)
    return true;
  module->dependencies = NULL;
  if (provider && !module_depend_on(module, provider, error)) {
    module->dependencies = current;
    return false;
  }
  dependencies_commit(module);
  if (current)
    list_remove(&current->in_provider);
  *old = current;
  return true;
}

void dependencies_drop_within_group(graft_module *module) {
  for (struct dependency **link = &module->dependencies, *item; (item = *link);) {
    if (!item->module || item->module->group != module->group) {
      link = &item->next;
      continue;
    }
    *link = item->next;
    item->module->holds--;
    heap_free(&module->session->heap, item, sizeof *item);
  }
}

static bool fail_cancelled(const graft_module *module, const graft_module *provider,
                           graft_error **error) {
  return error_set(error, GRAFT_ERROR_UNDEFINED, "%s needs %s, whose link failed or was cancelled",
                   module->name, provider->name);
}

bool dependencies_check_not_cancelled(const graft_module *module, graft_error **error) {
  if (LIKELY(!module->may_need_unfinished))
    return true;
  for (const struct dependency *item = module->dependencies; item; item = item->next)
    if (item->module && item->module->is_unloaded)
      return fail_cancelled(module, item->module, error);
  return true;
}

/* A breadth-first search, with the chain as its queue. Returns the first that is unfinished. */
static const graft_module *chain_marked_providers(graft_module *first) {
  graft_module *last = first;
  for (const graft_module *module = first; module; module = module->next_in_chain) {
    for (const struct dependency *item = module->dependencies; item; item = item->next) {
      graft_module *provider = item->module;
      if (provider && (!provider->serial || provider->is_unloaded))
        return provider;
      if (provider && provider->may_need_unfinished && provider != last && !provider->next_in_chain)
        last = last->next_in_chain = provider;
    }
  }
  return NULL;
}

bool dependencies_check_finished(graft_module *module, graft_error **error) {
  if (!module->may_need_unfinished)
    return true;
  const graft_module *unfinished = chain_marked_providers(module);
  for (graft_module *chain = module; chain;)
    chain_pop(&chain)->may_need_unfinished = unfinished != NULL;
  if (!unfinished)
    return true;
  if (unfinished->is_unloaded)
    return fail_cancelled(module, unfinished, error);
  error_set(error, GRAFT_ERROR_IN_USE, "cannot start %s: it needs %s, which is still being linked",
            module->name, unfinished->name);
  return error_hint(error,
                    "link it with GRAFT_LINK_DEFER_START, and start it when both have finished");
}

void dependants_describe(const graft_module *module, graft_error **error) {
  enum {
    MOST_NAMED = 20
  };
  size_t count = 0;
  for (struct list *item = module->dependants.next; item != &module->dependants;
       item = item->next) {
    const graft_module *user = dependency_of(item)->user;
    if (count++ < MOST_NAMED)
      error_append(error, "%s%s%s", count > 1 ? ", " : "", user->name,
                   user->is_linked ? "" : " (a link in progress)");
  }
  if (count > MOST_NAMED)
    error_append(error, " and %zu more", count - MOST_NAMED);
}

static graft_module *merge(graft_module *left, graft_module *right) {
  graft_module *first = NULL;
  graft_module **end = &first;
  while (left && right) {
    graft_module **newer = left->serial > right->serial ? &left : &right;
    *end = *newer;
    end = &(*newer)->next_in_chain;
    *newer = *end;
  }
  *end = left ? left : right;
  return first;
}

/* A merge sort, in which runs[i] is empty or has 2^i modules. */
static graft_module *sort_newest_first(graft_module *chain) {
  graft_module *runs[64] = {0};
  while (chain) {
    graft_module *run = chain;
    chain = chain->next_in_chain;
    run->next_in_chain = NULL;
    size_t i = 0;
    for (; runs[i]; i++) {
      run = merge(runs[i], run);
      runs[i] = NULL;
    }
    runs[i] = run;
  }
  for (size_t i = 0; i < COUNT_OF(runs); i++)
    chain = merge(runs[i], chain);
  return chain;
}

/* A breadth-first search, with the chain as its queue. With `only_given_up`, it returns false as
 * soon as it meets a module that the host still wants. */
static bool chain_dependants(graft_module *first, bool only_given_up) {
  graft_module *last = first;
  for (const graft_module *module = first; module; module = module->next_in_chain) {
    for (struct list *item = module->dependants.next; item != &module->dependants;
         item = item->next) {
      graft_module *user = dependency_of(item)->user;
      if (only_given_up && !user->is_given_up)
        return false;
      if (user != last && !user->next_in_chain)
        last = last->next_in_chain = user;
    }
  }
  return true;
}

graft_module *dependants_chain(graft_module *first) {
  chain_dependants(first, false);
  return sort_newest_first(first);
}

graft_module *unused_chain(graft_module *first) {
  if (!first->is_given_up || first->is_unloaded)
    return NULL;
  if (list_is_empty(&first->dependants))
    return first;
  /* Outside a cycle, a dependant that is still loaded is wanted, or is used by one that is. */
  if (!first->may_be_in_cycle)
    return NULL;
  if (chain_dependants(first, true))
    return sort_newest_first(first);
  while (first)
    chain_pop(&first);
  return NULL;
}

graft_module *chain_pop(graft_module **chain) {
  graft_module *first = *chain;
  *chain = first->next_in_chain;
  first->next_in_chain = NULL;
  return first;
}
