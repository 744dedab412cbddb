/* What one unit uses of another. Code that is not relinked holds those addresses for good, so they
 * can neither move nor go away while it does. */
#include "feature/reload/plan.h"

bool plan_bind(struct plan *plan, graft_symbol index, const struct record *record) {
  graft_graph *graph = plan->graph;
  struct symbol *symbol = &graph->symbols.items[index];
  symbol->kind = GRAFT_SYMBOL_IMPORTED;
  symbol->value = record->address;
  symbol->place = graph->tls_areas.count;
  symbol->flags &= ~(SYMBOL_IFUNC | SYMBOL_ONE_COPY | GRAFT_SYMBOL_THREAD_LOCAL);
  symbol->flags |= record->flags & GRAFT_SYMBOL_THREAD_LOCAL;
  return !(record->flags & GRAFT_SYMBOL_THREAD_LOCAL) ||
         VECTOR_PUSH(graph->arena, &graph->tls_areas, record->tls);
}

/* Weak definitions stay: other units may have had copies of their own, which gave way. */
static bool is_dropped(const struct plan *plan, const struct record *record) {
  return record->is_removed ||
         (is_being_replaced(plan, record) && !(record->flags & GRAFT_SYMBOL_WEAK));
}

bool reload_import(graft_link *link, struct import *import) {
  struct plan *plan = plan_of(link);
  const struct record *record = program_find_record(plan->program, import->name);
  if (!record || ((record->flags & SYMBOL_SYNTHETIC) && (import->flags & SYMBOL_ABI_BITS)))
    return false;
  if (import->is_defined && record->unit) /* match.c compares the two */
    return true;
  /* A published module would find the name among its own first exports. */
  if (is_dropped(plan, record))
    return plan->program->first.module->flags & GRAFT_LINK_PUBLISH;
  struct symbol *symbol = &plan->graph->symbols.items[import->symbol];
  symbol->flags &= ~(GRAFT_SYMBOL_THREAD_LOCAL | SYMBOL_ONE_COPY);
  symbol->flags |= record->flags & GRAFT_SYMBOL_THREAD_LOCAL;
  symbol->size = record->size.most;
  import->found = true;
  import->address = record->address;
  import->tls = record->tls;
  return true;
}

/* ---- Noting ---- */

/* The record behind a global that a unit other than `user` has, or NULL. */
static struct record *record_imported(const struct plan *plan, graft_symbol index,
                                      const struct unit_update *user) {
  const struct symbol *symbol = &plan->graph->symbols.items[index];
  const struct definition *definition = plan->definition_of_symbol[index];
  if (definition)
    return definition->update != user || (definition->flags & GRAFT_SYMBOL_WEAK)
               ? definition->record
               : NULL;
  if (symbol->kind != GRAFT_SYMBOL_IMPORTED || !symbol->name)
    return NULL;
  struct record *record = program_find_record(plan->program, name_of(symbol->name));
  return record && record->unit && record->address == symbol->value ? record : NULL;
}

/* `seen_by` has the last object that used each symbol. */
static bool note_imports(struct plan *plan, graft_object object, graft_object *seen_by) {
  graft_graph *graph = plan->graph;
  struct unit_update *update = plan->update_of_object[object];
  const struct block *blocks = graph->blocks.items + graph->objects.items[object].first_block;
  uint32_t first = plan->archive_imports.count;
  for (uint32_t i = 0; i < graph->objects.items[object].block_count; i++) {
    for (uint32_t j = 0; j < blocks[i].edge_count; j++) {
      graft_symbol target = block_edges(graph, &blocks[i])[j].target;
      if (target >= plan->symbol_count || seen_by[target] == object)
        continue;
      seen_by[target] = object;
      struct record *record = record_imported(plan, target, update);
      if (record && !VECTOR_PUSH(graph->arena, &plan->archive_imports, record))
        return false;
    }
  }
  size_t count = plan->archive_imports.count - first;
  if (!update || !count)
    return true;
  /* They were a unit's after all. */
  plan->archive_imports.count = first;
  size_t bytes = count * sizeof *update->imports.items;
  void *copy = heap_alloc(program_heap(plan->program), bytes, &graph->error);
  if (copy)
    update->imports = (struct record_array){
        (struct record **)memcpy(copy, (void *)(plan->archive_imports.items + first), bytes),
        count};
  return copy != NULL;
}

/* ---- Checking ---- */

bool has_importer(const struct record *record) {
  return record->importers || record->is_used_by_archive;
}

const char *find_importer(const struct plan *plan, const struct record *record) {
  const struct program *program = plan->program;
  for (struct list *at = program->units.next; record->importers && at != &program->units;
       at = at->next) {
    const struct unit *unit = CONTAINER_OF(at, struct unit, in_program);
    for (size_t i = 0; unit->linked_in != program->serial && i < unit->imports.count; i++)
      if (unit->imports.items[i] == record)
        return unit->name;
  }
  return record->is_used_by_archive ? "a member of an archive" : NULL;
}

static bool check_moved(struct plan *plan, const struct definition *definition) {
  const struct record *record = definition->record;
  if (!record || is_inherited(definition) || !record->unit || record->is_removed ||
      !(record->flags & GRAFT_SYMBOL_GLOBAL))
    return true;
  const char *user = find_importer(plan, record);
  graft_module *root = plan->program->first.module;
  session_lock(root->session);
  bool may_have_dependant =
      !list_is_empty(&root->dependants) && exports_find(root->exports, record->node.name);
  session_unlock(root->session);
  if (!user && !may_have_dependant)
    return true;
  graph_fail_in(plan->graph, GRAFT_ERROR_INCOMPATIBLE, definition->update->object,
                "'%s' changed so that it must move, but %s has its address", definition->name,
                user ? user : "a module that depends on this one");
  if (!user || record->is_used_by_archive)
    return error_hint(&plan->graph->error, "restart the program");
  return error_hint(&plan->graph->error, "rebuild %s too, and reload them together", user);
}

static bool check_removed(struct plan *plan, const struct unit_update *update) {
  const struct list *records = &update->unit->records;
  for (struct list *at = records->next; at != records; at = at->next) {
    const struct record *record = CONTAINER_OF(at, struct record, in_unit);
    if (record->matched_in == plan->program->serial || record->is_removed ||
        (record->flags & GRAFT_SYMBOL_WEAK))
      continue;
    graft_error **error = &plan->graph->error;
    if (has_importer(record)) {
      error_set(error, GRAFT_ERROR_UNDEFINED,
                "%s: no longer defines '%s', which would be undefined in %s", update->name,
                record->text, find_importer(plan, record));
      return error_hint(error, "put it back, or reload its users along with this");
    }
    /* In C++ that includes a change of its parameters. The loop would never see another edit. */
    if ((record->callers & CALLED_BY_MAIN) && (record->callers & CALLED_BY_MAIN_LOOP) &&
        !record->evidence) {
      const char *space = strchr(record->text, ' ');
      error_set(error, GRAFT_ERROR_INCOMPATIBLE,
                "%s: no longer defines '%s', which the running loop of main calls", update->name,
                space ? space + 1 : record->text);
      return error_hint(error, "put it back, or restart the program");
    }
  }
  return true;
}

bool check_imports(struct plan *plan) {
  graft_graph *graph = plan->graph;
  graft_object *seen_by =
      arena_array(graph->arena, plan->symbol_count + (size_t)1, sizeof *seen_by, 0xff);
  if (!seen_by)
    return false;
  for (graft_object i = 0; i < graph->objects.count; i++)
    if (!note_imports(plan, i, seen_by))
      return false;
  VECTOR_FOR_EACH (definition, &plan->definitions)
    if (!check_moved(plan, definition))
      return false;
  VECTOR_FOR_EACH (update, &plan->updates)
    if (!check_removed(plan, update))
      return false;
  return true;
}
