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

/* A link may use many modules, and a module may have many dependants, but few links run at once. */
static bool link_depends_on(const graft_module *module, const graft_module *provider) {
  for (struct list *item = provider->dependants.previous;
       item != &provider->dependants && !dependency_of(item)->user->serial; item = item->previous)
    if (dependency_of(item)->user == module)
      return true;
  return false;
}

bool module_depend_on(graft_module *module, graft_module *provider, graft_error **error) {
  if (link_depends_on(module, provider))
    return true;
  struct dependency *dependency = add(module, error);
  if (!dependency)
    return false;
  dependency->module = provider;
  list_insert_before(&provider->dependants, &dependency->in_provider);
  module_hold(provider);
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

graft_module *dependants_chain(graft_module *first) {
  graft_module *last = first;
  first->next_in_chain = NULL;
  for (const graft_module *module = first; module; module = module->next_in_chain) {
    for (struct list *item = module->dependants.next; item != &module->dependants;
         item = item->next) {
      graft_module *user = dependency_of(item)->user;
      if (user != last && !user->next_in_chain)
        last = last->next_in_chain = user;
    }
  }
  return sort_newest_first(first);
}

graft_module *chain_pop(graft_module **chain) {
  graft_module *first = *chain;
  *chain = first->next_in_chain;
  first->next_in_chain = NULL;
  return first;
}
