#include "session/scope.h"

#include "runtime/libraries.h"

#include <inttypes.h>

/* A name and its address, from graft_define, the resolver or the process. */
struct definition {
  struct name_node node;
  uint64_t address;
  size_t provider; /* the id of the module that holds the address, or 0 */
  char text[];
};

/* One export of a published module. Those of one name form a ring, in order of precedence, and
 * only the first is in the map. */
struct publication {
  struct name_node node;
  struct list same_name;
  graft_module *module;
};

static size_t definition_size(struct name name) {
  return sizeof(struct definition) + name.length + 1;
}

static struct definition *find_definition(const struct name_map *map, struct name name) {
  struct name_node *node = name_map_find(map, name);
  return node ? CONTAINER_OF(node, struct definition, node) : NULL;
}

/* Call with the lock held, for a name that the map lacks. */
static struct definition *add_definition(graft_session *session, struct name_map *map,
                                         struct name name, graft_error **error) {
  if (!name_map_reserve(map, &session->heap, 1, error))
    return NULL;
  struct definition *definition = heap_alloc(&session->heap, definition_size(name), error);
  if (definition) {
    name.text = memcpy(definition->text, name.text, name.length + 1);
    definition->node.name = name;
    name_map_insert(map, &definition->node);
  }
  return definition;
}

static bool define(graft_session *session, struct name_map *map, struct name name, uint64_t address,
                   graft_error **error) {
  session_lock(session);
  struct definition *definition = find_definition(map, name);
  if (!definition)
    definition = add_definition(session, map, name, error);
  if (definition) {
    graft_module *provider = module_at(session, address);
    if (provider && !provider->id)
      provider->id = ++session->last_module_id;
    definition->address = address;
    definition->provider = provider ? provider->id : 0;
  }
  session_unlock(session);
  return definition != NULL;
}

bool graft_define(graft_session *session, const char *symbol, const void *address,
                  graft_error **error) {
  error_reset(error);
  if (!session || !symbol)
    return error_set(error, GRAFT_ERROR_USAGE, "graft_define needs a session and a name");
  if (!strcmp(symbol, "__dso_handle"))
    session->has_dso_handle = true;
  session->has_names = true;
  return define(session, &session->definitions, name_of(symbol), (uintptr_t)address, error);
}

/* A definition of an address in a module lapses once that module is unloaded. */
static const struct definition *find_defined(graft_session *session, const struct name_map *map,
                                             struct name name, graft_module **provider) {
  const struct definition *definition = find_definition(map, name);
  if (!definition || !definition->provider)
    return definition;
  graft_module *module = module_at(session, definition->address);
  if (!module || module->id != definition->provider)
    return NULL;
  *provider = module;
  return definition;
}

__attribute__((noinline)) static bool find_published(graft_module *module, struct import *import,
                                                     graft_module **provider, graft_error **error) {
  struct name_node *node = name_map_find(&module->session->published, import->name);
  if (!node)
    return true;
  struct publication *publication = CONTAINER_OF(node, struct publication, node);
  graft_module *owner = publication->module;
  const struct export *entry = &owner->exports->entries[publication - owner->publications];
  if (module->backend != owner->backend)
    return true;
  if ((entry->flags ^ import->flags) & GRAFT_SYMBOL_THREAD_LOCAL) {
    error_set(error, GRAFT_ERROR_UNSUPPORTED, "'%s' is thread-local in only one of %s and %s",
              import->name.text, module->name, owner->name);
    return error_hint(error, "declare it the same way in both");
  }
  if (import->common_size > entry->size && entry->size) {
    error_set(error, GRAFT_ERROR_DUPLICATE,
              "%s: the common '%s' has %" PRIu64 " bytes, but %s defines it with %" PRIu32,
              module->name, import->name.text, import->common_size, owner->name, entry->size);
    return error_hint(error, "give it the same size in both");
  }
  import->found = true;
  import->address = entry->address;
  *provider = owner;
  return module_depend_on(module, owner, error);
}

/* An address cannot stand for a thread-local, which has one in each thread. */
static bool takes_address(const struct import *import) {
  return !(import->flags & GRAFT_SYMBOL_THREAD_LOCAL);
}

/* Call with the lock held. */
static bool bind_from(const struct name_map *map, graft_module *module, struct import *import,
                      graft_module **provider, graft_error **error) {
  const struct definition *definition = find_defined(module->session, map, import->name, provider);
  if (!definition)
    return true;
  import->found = true;
  import->address = definition->address;
  return !*provider || module_depend_on(module, *provider, error);
}

bool scope_find(graft_module *module, struct import *import, graft_module **provider,
                graft_error **error) {
  graft_session *session = module->session;
  *provider = NULL;
  if (!session->has_names)
    return true;
  session_lock(session);
  bool is_recorded =
      !takes_address(import) || bind_from(&session->definitions, module, import, provider, error);
  bool may_be_export = !import->found;
  if (may_be_export)
    is_recorded = find_published(module, import, provider, error);
  session_unlock(session);
  if (may_be_export && is_recorded && *provider)
    FOR_EACH_FEATURE_WITH (find_export, feature, &(*provider)->features)
      return feature->find_export(module, import, provider, error);
  return is_recorded;
}

__attribute__((noinline)) static bool call_resolver(graft_link *link, struct import *import) {
  graft_session *session = link->session;
  const graft_session_options *options = &session->options;
  graft_error **error = &link->link.graph.error;
  const char *name = import->name.text;
  import->address =
      (uintptr_t)(options->resolver
                      ? options->resolver(options->resolver_context, name)
                      : session->link_resolver(options->resolver_context, link, name));
  if (*error)
    return error_hint(error, "while looking for '%s', which %s needs", name, link->name);
  import->found = import->address != 0;
  if (!import->found)
    return true;
  /* The address may be in a module, even one that the resolver has just loaded. */
  session_lock(session);
  graft_module *provider = module_at(session, import->address);
  bool is_recorded = !provider || module_depend_on(link->module, provider, error);
  session_unlock(session);
  return is_recorded && (!(options->flags & GRAFT_SESSION_CACHE_RESOLVER) ||
                         define(session, &session->resolved, import->name, import->address, error));
}

bool scope_ask_resolver(graft_link *link, struct import *import) {
  graft_session *session = link->session;
  if ((LIKELY(!session->options.resolver) && LIKELY(!session->link_resolver)) ||
      import->is_defined || !takes_address(import))
    return true;
  if (session->options.flags & GRAFT_SESSION_CACHE_RESOLVER) {
    graft_module *provider = NULL;
    session_lock(session);
    bool is_recorded =
        bind_from(&session->resolved, link->module, import, &provider, &link->link.graph.error);
    session_unlock(session);
    if (import->found)
      return is_recorded;
  }
  return call_resolver(link, import);
}

void *scope_lookup(graft_session *session, struct name name, const graft_module *except,
                   graft_module **provider) {
  *provider = NULL;
  session_lock(session);
  const struct definition *definition =
      find_defined(session, &session->definitions, name, provider);
  void *address = definition ? (void *)(uintptr_t)definition->address : NULL;
  struct name_node *node = definition ? NULL : name_map_find(&session->published, name);
  graft_module *owner = node ? CONTAINER_OF(node, struct publication, node)->module : NULL;
  if (owner)
    module_hold(owner);
  session_unlock(session);
  if (!owner)
    return address;
  if (owner != except) {
    *provider = owner;
    address = graft_lookup(owner, name.text);
  }
  module_release(owner);
  return address;
}

/* Caching dlsym's results keeps links off the dynamic loader's one lock. A result stays true: the
 * global scope only grows at its end, and glibc keeps a library loaded once dlsym has bound the
 * caller to it. */
bool scope_find_in_process(graft_session *session, struct name name, uint64_t *address) {
  const struct definition *_Atomic *recent = &session->recent_symbols[name.hash % RECENT_SYMBOLS];
  const struct definition *known = *recent;
  if (UNLIKELY(!known) || UNLIKELY(!name_equals(known->node.name, name))) {
    session_lock(session);
    known = find_definition(&session->process_symbols, name);
    session_unlock(session);
  }
  if (LIKELY(known)) {
    *address = known->address;
    return true;
  }
  if (!library_find(NULL, name, address))
    return false;
  session_lock(session);
  if (!find_definition(&session->process_symbols, name)) {
    struct definition *definition = add_definition(session, &session->process_symbols, name, NULL);
    if (definition) {
      definition->address = *address;
      *recent = definition;
    }
  }
  session_unlock(session);
  return true;
}

static void join_ring(struct name_map *published, struct publication *publication) {
  list_init(&publication->same_name);
  struct name_node *first = name_map_find(published, publication->node.name);
  if (first) {
    list_insert_before(&CONTAINER_OF(first, struct publication, node)->same_name,
                       &publication->same_name);
    if (!(publication->module->flags & GRAFT_LINK_OVERRIDE))
      return;
    name_map_remove(published, first);
  }
  name_map_insert(published, &publication->node);
}

bool scope_publish(graft_module *module, graft_error **error) {
  graft_session *session = module->session;
  const struct exports *exports = module->exports;
  if (!exports->count)
    return true;
  if (!session->has_names)
    session->has_names = true;
  if (!name_map_reserve(&session->published, &session->heap, exports->count, error))
    return false;
  module->publications =
      heap_alloc(&session->heap, exports->count * sizeof(struct publication), error);
  for (uint32_t i = 0; module->publications && i < exports->count; i++) {
    struct publication *publication = &module->publications[i];
    const char *text = export_name(exports, &exports->entries[i]);
    publication->node.name = (struct name){text, (uint32_t)strlen(text), exports->entries[i].hash};
    publication->module = module;
    join_ring(&session->published, publication);
  }
  return module->publications != NULL;
}

void scope_withdraw(graft_module *module) {
  graft_session *session = module->session;
  if (LIKELY(!module->publications))
    return;
  for (uint32_t i = 0; i < module->exports->count; i++) {
    struct publication *publication = &module->publications[i];
    if (name_map_find(&session->published, publication->node.name) == &publication->node) {
      name_map_remove(&session->published, &publication->node);
      if (!list_is_empty(&publication->same_name))
        name_map_insert(
            &session->published,
            &CONTAINER_OF(publication->same_name.next, struct publication, same_name)->node);
    }
    list_remove(&publication->same_name);
  }
  heap_free(&session->heap, module->publications,
            module->exports->count * sizeof(struct publication));
  module->publications = NULL;
}

static void free_list(struct name_node *node, struct heap *heap) {
  for (struct name_node *next; node; node = next) {
    next = node->next;
    heap_free(heap, CONTAINER_OF(node, struct definition, node), definition_size(node->name));
  }
}

static void free_definitions(struct name_map *map, struct heap *heap) {
  free_list(name_map_free(map, heap), heap);
}

/* Another link may be reading one of the old results, so they stay until the session ends. */
void scope_forget_process(graft_session *session) {
  session_lock(session);
  for (size_t i = 0; i < RECENT_SYMBOLS; i++)
    session->recent_symbols[i] = NULL;
  struct name_node *node = name_map_free(&session->process_symbols, &session->heap);
  for (struct name_node *next; node; node = next) {
    next = node->next;
    node->next = session->stale_symbols;
    session->stale_symbols = node;
  }
  session_unlock(session);
}

void scope_free(graft_session *session) {
  free_definitions(&session->definitions, &session->heap);
  free_definitions(&session->resolved, &session->heap);
  free_definitions(&session->process_symbols, &session->heap);
  free_list(session->stale_symbols, &session->heap);
  name_map_free(&session->published, &session->heap);
}
