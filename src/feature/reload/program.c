/* The life of a program and its generations. */
#include "feature/reload/program.h"

#include "runtime/tls/tls.h"

#include <graft/reload.h>

struct program *program_new(graft_module *module, graft_error **error) {
  struct heap *heap = &module->session->heap;
  struct program *program = heap_alloc(heap, sizeof *program, error);
  if (!program)
    return NULL;
  *program =
      (struct program){.first = {.program = program, .module = module}, .arena = {.heap = heap}};
  list_init(&program->generations);
  list_init(&program->units);
  feature_attach(&module->features, &reload_feature, &program->first);
  return program;
}

struct generation *generation_new(struct program *program, graft_module *module,
                                  graft_error **error) {
  struct generation *generation = heap_alloc(program_heap(program), sizeof *generation, error);
  if (generation)
    *generation = (struct generation){.program = program, .module = module};
  feature_attach(&module->features, &reload_feature, generation);
  module->parent = program->first.module;
  return generation;
}

struct program *program_take(graft_module *module, graft_error **error) {
  if (!module) {
    error_set(error, GRAFT_ERROR_USAGE, "a reload needs a module, and got NULL");
  } else if (!generation_of(module)) {
    error_set(error, GRAFT_ERROR_USAGE, "%s is not reloadable", module->name);
    error_hint(error, "link it with GRAFT_LINK_RELOADABLE");
  } else if (!module->is_started) {
    error_set(error, GRAFT_ERROR_USAGE, "%s has not been started", module->name);
    error_hint(error, "call graft_start first");
  } else if (atomic_exchange(&generation_of(module)->program->is_busy, true)) {
    error_set(error, GRAFT_ERROR_IN_USE, "%s is being reloaded already", module->name);
  } else {
    return generation_of(module)->program;
  }
  return NULL;
}

/* ---- Items and units ---- */

struct item *program_find_item(const struct program *program, struct name key) {
  struct name_node *node = name_map_find(&program->items, key);
  return node ? CONTAINER_OF(node, struct item, node) : NULL;
}

struct unit *program_find_unit(const struct program *program, const char *name) {
  struct name_node *node = name_map_find(&program->units_by_name, name_of(name));
  return node ? CONTAINER_OF(node, struct unit, node) : NULL;
}

struct item *item_new(struct program *program, struct name key, graft_error **error) {
  struct item *item = heap_alloc(program_heap(program), sizeof *item + key.length + 1, error);
  if (!item)
    return NULL;
  *item = (struct item){.node.name = key, .is_withdrawn = true};
  item->node.name.text = memcpy(item->text, key.text, key.length + 1);
  list_init(&item->in_unit);
  return item;
}

void item_free(struct program *program, struct item *item) {
  heap_free(program_heap(program), item, sizeof *item + item->node.name.length + 1);
}

struct unit *unit_new(struct program *program, const char *name, graft_error **error) {
  struct name key = name_of(name);
  struct unit *unit = heap_alloc(program_heap(program), sizeof *unit + key.length + 1, error);
  if (!unit)
    return NULL;
  *unit = (struct unit){.node.name = key};
  unit->node.name.text = memcpy(unit->name, name, key.length + 1);
  list_init(&unit->in_program);
  list_init(&unit->items);
  return unit;
}

void item_array_free(struct program *program, struct item_array *array) {
  heap_free(program_heap(program), (void *)array->items, array->count * sizeof *array->items);
  *array = (struct item_array){0};
}

void unit_free(struct program *program, struct unit *unit) {
  item_array_free(program, &unit->imports);
  heap_free(program_heap(program), unit, sizeof *unit + unit->node.name.length + 1);
}

void *reload_lookup(const graft_module *module, const char *symbol) {
  session_lock(module->session);
  const struct item *item = program_find_item(generation_of(module)->program, name_of(symbol));
  bool is_found = item && !item->is_withdrawn && flags_allow_export(item->flags);
  bool is_thread_local = is_found && (item->flags & GRAFT_SYMBOL_THREAD_LOCAL);
  struct tls_index place = {is_found ? item->tls.key : 0, is_found ? item->address : 0};
  session_unlock(module->session);
  return is_thread_local ? tls_get_address(&place) : (void *)(uintptr_t)place.offset;
}

/* ---- Freeing ---- */

static struct generation *generation_at(const struct list *link) {
  return generation_of(CONTAINER_OF(link, graft_module, in_session));
}

static void discard(struct generation *generation) {
  graft_module *module = generation->module;
  session_lock(module->session);
  list_remove(&module->in_session);
  feature_attach(&module->features, &reload_feature, NULL);
  module->is_unloaded = true;
  session_unlock(module->session);
  heap_free(&module->session->heap, generation, sizeof *generation);
  module_discard(module);
}

void reload_destroy(graft_module *module) {
  struct heap *heap = &module->session->heap;
  struct program *program = generation_of(module)->program;
  if (generation_of(module) != &program->first) { /* its link failed */
    heap_free(heap, generation_of(module), sizeof(struct generation));
    return;
  }
  while (!list_is_empty(&program->generations))
    discard(generation_at(program->generations.previous));
  for (struct name_node *node = name_map_free(&program->items, heap), *next; node; node = next) {
    next = node->next;
    item_free(program, CONTAINER_OF(node, struct item, node));
  }
  for (struct name_node *node = name_map_free(&program->units_by_name, heap), *next; node;
       node = next) {
    next = node->next;
    unit_free(program, CONTAINER_OF(node, struct unit, node));
  }
  arena_free(&program->arena);
  feature_attach(&module->features, &reload_feature, NULL);
  heap_free(heap, program, sizeof *program);
}

static bool is_replaced(const struct generation *generation) {
  return !generation->is_pinned && !generation->sourced_items;
}

/* Any word that looks like a pointer counts as one. Other threads may be writing the words. */
__attribute__((no_sanitize("thread"))) static void note_pointers_in(const struct item *variable,
                                                                    graft_session *session,
                                                                    uint64_t lowest,
                                                                    uint64_t highest) {
  uint64_t end = variable->address + variable->size.most;
  for (uint64_t at = align_up(variable->address, 8); at + 8 <= end; at += 8) {
    uint64_t word = *(const volatile uint64_t *)(uintptr_t)at;
    if (word < lowest || word >= highest)
      continue;
    session_lock(session);
    graft_module *owner = module_holding(session, word);
    if (owner && generation_of(owner) && generation_of(owner)->program == variable->source->program)
      generation_of(owner)->is_pointed_to = true;
    session_unlock(session);
  }
}

static void find_pointers_to_replaced(struct program *program) {
  uint64_t lowest = UINT64_MAX;
  uint64_t highest = 0;
  for (struct list *at = program->generations.next; at != &program->generations; at = at->next) {
    struct generation *generation = generation_at(at);
    generation->is_pointed_to = false;
    for (size_t i = 0; i < POOL_COUNT && is_replaced(generation); i++) {
      if (!generation->ranges[i].size)
        continue;
      lowest = min_u64(lowest, generation->ranges[i].address);
      highest = max_u64(highest, generation->ranges[i].address + generation->ranges[i].size);
    }
  }
  for (struct list *at = program->units.next; highest && at != &program->units; at = at->next) {
    const struct list *items = &CONTAINER_OF(at, struct unit, in_program)->items;
    for (struct list *link = items->next; link != items; link = link->next) {
      const struct item *item = CONTAINER_OF(link, struct item, in_unit);
      if (item->kind == ITEM_VARIABLE && !(item->flags & GRAFT_SYMBOL_THREAD_LOCAL))
        note_pointers_in(item, program->first.module->session, lowest, highest);
    }
  }
}

bool graft_reload_free_old(graft_module *module, graft_error **error) {
  error_reset(error);
  struct program *program = program_take(module, error);
  if (!program)
    return false;
  find_pointers_to_replaced(program);
  for (struct list *at = program->generations.next, *next; at != &program->generations; at = next) {
    next = at->next;
    struct generation *generation = generation_at(at);
    if (is_replaced(generation) && !generation->is_pointed_to)
      discard(generation);
  }
  program->is_busy = false;
  return true;
}
