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
  list_init(&program->replaced);
  list_init(&program->first.in_replaced);
  list_init(&program->units);
  feature_attach(&module->features, &reload_feature, &program->first);
  return program;
}

struct generation *generation_new(struct program *program, graft_module *module,
                                  graft_error **error) {
  struct generation *generation = heap_alloc(program_heap(program), sizeof *generation, error);
  if (generation) {
    *generation = (struct generation){.program = program, .module = module};
    list_init(&generation->in_replaced);
  }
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

/* ---- Records and units ---- */

struct record *program_find_record(const struct program *program, struct name key) {
  struct name_node *node = name_map_find(&program->records, key);
  return node ? CONTAINER_OF(node, struct record, node) : NULL;
}

struct unit *program_find_unit(const struct program *program, const char *name) {
  struct name_node *node = name_map_find(&program->units_by_name, name_of(name));
  return node ? CONTAINER_OF(node, struct unit, node) : NULL;
}

struct record *record_new(struct program *program, struct name key, graft_error **error) {
  struct record *record = heap_alloc(program_heap(program), sizeof *record + key.length + 1, error);
  if (!record)
    return NULL;
  *record = (struct record){.node.name = key, .is_removed = true};
  record->node.name.text = memcpy(record->text, key.text, key.length + 1);
  list_init(&record->in_unit);
  return record;
}

void record_free(struct program *program, struct record *record) {
  heap_free(program_heap(program), record->evidence, sizeof *record->evidence);
  heap_free(program_heap(program), record, sizeof *record + record->node.name.length + 1);
}

struct unit *unit_new(struct program *program, const char *name, graft_error **error) {
  struct name key = name_of(name);
  struct unit *unit = heap_alloc(program_heap(program), sizeof *unit + key.length + 1, error);
  if (!unit)
    return NULL;
  *unit = (struct unit){.node.name = key};
  unit->node.name.text = memcpy(unit->name, name, key.length + 1);
  list_init(&unit->in_program);
  list_init(&unit->in_archive);
  list_init(&unit->records);
  return unit;
}

void record_array_free(struct program *program, struct record_array *array) {
  heap_free(program_heap(program), (void *)array->items, array->count * sizeof *array->items);
  *array = (struct record_array){0};
}

void unit_free(struct program *program, struct unit *unit) {
  record_array_free(program, &unit->imports);
  types_free(unit->types, program_heap(program));
  heap_free(program_heap(program), unit, sizeof *unit + unit->node.name.length + 1);
}

void *reload_lookup(const graft_module *module, const char *symbol) {
  session_lock(module->session);
  struct record *record = program_find_record(generation_of(module)->program, name_of(symbol));
  bool is_found = record && !record->is_removed && flags_allow_export(record->flags);
  if (is_found)
    record->was_looked_up = true;
  bool is_thread_local = is_found && (record->flags & GRAFT_SYMBOL_THREAD_LOCAL);
  struct tls_index place = {is_found ? record->tls.key : 0, is_found ? record->address : 0};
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
  list_remove(&generation->in_replaced);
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
  for (struct name_node *node = name_map_free(&program->records, heap), *next; node; node = next) {
    next = node->next;
    record_free(program, CONTAINER_OF(node, struct record, node));
  }
  name_map_free(&program->units_by_name, heap);
  for (struct list *at = program->units.next, *next; at != &program->units; at = next) {
    next = at->next;
    unit_free(program, CONTAINER_OF(at, struct unit, in_program));
  }
  arena_free(&program->arena);
  feature_attach(&module->features, &reload_feature, NULL);
  heap_free(heap, program, sizeof *program);
}

void generation_review(struct generation *generation) {
  struct program *program = generation->program;
  if (generation != &program->first && !generation->is_pinned && !generation->live_records &&
      list_is_empty(&generation->in_replaced))
    list_insert_before(&program->replaced, &generation->in_replaced);
}

/* Any word that looks like a pointer counts as one. Other threads may be writing the words. */
__attribute__((no_sanitize("thread"))) static void note_pointers_in(const struct record *variable,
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
  for (struct list *at = program->replaced.next; at != &program->replaced; at = at->next) {
    struct generation *generation = CONTAINER_OF(at, struct generation, in_replaced);
    generation->is_pointed_to = false;
    for (size_t i = 0; i < POOL_COUNT; i++) {
      if (!generation->ranges[i].size)
        continue;
      lowest = min_u64(lowest, generation->ranges[i].address);
      highest = max_u64(highest, generation->ranges[i].address + generation->ranges[i].size);
    }
  }
  for (struct list *at = program->units.next; highest && at != &program->units; at = at->next) {
    const struct list *records = &CONTAINER_OF(at, struct unit, in_program)->records;
    for (struct list *link = records->next; link != records; link = link->next) {
      const struct record *record = CONTAINER_OF(link, struct record, in_unit);
      if (record->kind == KIND_VARIABLE && !(record->flags & GRAFT_SYMBOL_THREAD_LOCAL))
        note_pointers_in(record, program->first.module->session, lowest, highest);
    }
  }
}

bool graft_reload_free_old(graft_module *module, graft_error **error) {
  error_reset(error);
  struct program *program = program_take(module, error);
  if (!program)
    return false;
  find_pointers_to_replaced(program);
  for (struct list *at = program->replaced.next, *next; at != &program->replaced; at = next) {
    next = at->next;
    struct generation *generation = CONTAINER_OF(at, struct generation, in_replaced);
    if (!generation->is_pointed_to)
      discard(generation);
  }
  program->is_busy = false;
  return true;
}
