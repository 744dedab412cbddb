/* What one unit uses of another. Code that is not relinked holds those addresses for good, so they
 * can neither move nor go away while it does. */
#include "feature/reload/plan.h"

bool plan_bind(struct plan *plan, graft_symbol index, const struct item *item) {
  graft_graph *graph = plan->graph;
  struct symbol *symbol = &graph->symbols.items[index];
  symbol->kind = GRAFT_SYMBOL_IMPORTED;
  symbol->value = item->address;
  symbol->place = graph->tls_areas.count;
  symbol->flags &= ~(SYMBOL_IFUNC | SYMBOL_ONE_COPY | GRAFT_SYMBOL_THREAD_LOCAL);
  symbol->flags |= item->flags & GRAFT_SYMBOL_THREAD_LOCAL;
  return !(item->flags & GRAFT_SYMBOL_THREAD_LOCAL) ||
         VECTOR_PUSH(graph->arena, &graph->tls_areas, item->tls);
}

/* Weak definitions stay: other units may have had copies of their own, which gave way. */
static bool is_dropped(const struct plan *plan, const struct item *item) {
  return item->is_withdrawn ||
         (is_being_replaced(plan, item) && !(item->flags & GRAFT_SYMBOL_WEAK));
}

bool reload_import(graft_link *link, struct import *import) {
  struct plan *plan = plan_of(link);
  const struct item *item = program_find_item(plan->program, import->name);
  if (!item || ((item->flags & SYMBOL_SYNTHETIC) && (import->flags & SYMBOL_DARWIN)))
    return false;
  if (import->is_defined && item->unit) /* match.c compares the two */
    return true;
  /* A published module would find the name among its own first exports. */
  if (is_dropped(plan, item))
    return plan->program->first.module->flags & GRAFT_LINK_PUBLISH;
  struct symbol *symbol = &plan->graph->symbols.items[import->symbol];
  symbol->flags &= ~(GRAFT_SYMBOL_THREAD_LOCAL | SYMBOL_ONE_COPY);
  symbol->flags |= item->flags & GRAFT_SYMBOL_THREAD_LOCAL;
  symbol->size = item->size.most;
  import->found = true;
  import->address = item->address;
  import->tls = item->tls;
  return true;
}

/* ---- Noting ---- */

/* The item behind a global that a part other than `user` has, or NULL. */
static struct item *item_imported(const struct plan *plan, graft_symbol index,
                                  const struct part *user) {
  const struct symbol *symbol = &plan->graph->symbols.items[index];
  const struct version *version = plan->version_of_symbol[index];
  if (version)
    return version->part != user || (version->flags & GRAFT_SYMBOL_WEAK) ? version->item : NULL;
  if (symbol->kind != GRAFT_SYMBOL_IMPORTED || !symbol->name)
    return NULL;
  struct item *item = program_find_item(plan->program, name_of(symbol->name));
  return item && item->unit && item->address == symbol->value ? item : NULL;
}

/* `seen_by` has the last object that used each symbol. */
static bool note_imports(struct plan *plan, graft_object object, graft_object *seen_by) {
  graft_graph *graph = plan->graph;
  struct part *part = plan->part_of_object[object];
  const struct block *blocks = graph->blocks.items + graph->objects.items[object].first_block;
  uint32_t first = plan->archive_imports.count;
  for (uint32_t i = 0; i < graph->objects.items[object].block_count; i++) {
    for (uint32_t j = 0; j < blocks[i].edge_count; j++) {
      graft_symbol target = block_edges(graph, &blocks[i])[j].target;
      if (target >= plan->symbol_count || seen_by[target] == object)
        continue;
      seen_by[target] = object;
      struct item *item = item_imported(plan, target, part);
      if (item && !VECTOR_PUSH(graph->arena, &plan->archive_imports, item))
        return false;
    }
  }
  size_t count = plan->archive_imports.count - first;
  if (!part || !count)
    return true;
  /* They were a part's after all. */
  plan->archive_imports.count = first;
  size_t bytes = count * sizeof *part->imports.items;
  void *copy = heap_alloc(program_heap(plan->program), bytes, &graph->error);
  if (copy)
    part->imports = (struct item_array){
        (struct item **)memcpy(copy, (void *)(plan->archive_imports.items + first), bytes), count};
  return copy != NULL;
}

/* ---- Checking ---- */

/* Who would go on using the item's address, or NULL. */
static const char *find_user(const struct plan *plan, const struct item *item) {
  const struct program *program = plan->program;
  for (struct list *at = program->units.next; at != &program->units; at = at->next) {
    const struct unit *unit = CONTAINER_OF(at, struct unit, in_program);
    for (size_t i = 0; unit->linked_in != program->serial && i < unit->imports.count; i++)
      if (unit->imports.items[i] == item)
        return unit->name;
  }
  return item->is_used_by_archive ? "a member of an archive" : NULL;
}

static bool check_moved(struct plan *plan, const struct version *version) {
  const struct item *item = version->item;
  if (!item || is_inherited(version) || !item->unit || item->is_withdrawn ||
      !(item->flags & GRAFT_SYMBOL_GLOBAL))
    return true;
  const char *user = find_user(plan, item);
  graft_module *root = plan->program->first.module;
  session_lock(root->session);
  bool may_have_dependant =
      !list_is_empty(&root->dependants) && exports_find(root->exports, item->node.name);
  session_unlock(root->session);
  if (!user && !may_have_dependant)
    return true;
  graph_fail_in(plan->graph, GRAFT_ERROR_INCOMPATIBLE, version->part->object,
                "'%s' changed so that it must move, but %s has its address", version->name,
                user ? user : "a module that depends on this one");
  if (!user || item->is_used_by_archive)
    return error_hint(&plan->graph->error, "restart the program");
  return error_hint(&plan->graph->error, "rebuild %s too, and reload them together", user);
}

static bool check_removed(struct plan *plan, const struct part *part) {
  const struct list *items = &part->unit->items;
  for (struct list *at = items->next; at != items; at = at->next) {
    const struct item *item = CONTAINER_OF(at, struct item, in_unit);
    if (item->matched_in == plan->program->serial || item->is_withdrawn ||
        (item->flags & (GRAFT_SYMBOL_GLOBAL | GRAFT_SYMBOL_WEAK)) != GRAFT_SYMBOL_GLOBAL)
      continue;
    const char *user = find_user(plan, item);
    if (!user)
      continue;
    graph_fail_in(plan->graph, GRAFT_ERROR_UNDEFINED, part->object,
                  "no longer defines '%s', which would be undefined in %s", item->text, user);
    return error_hint(&plan->graph->error, "put it back, or reload its users along with this");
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
  VECTOR_FOR_EACH (version, &plan->versions)
    if (!check_moved(plan, version))
      return false;
  VECTOR_FOR_EACH (part, &plan->parts)
    if (!check_removed(plan, part))
      return false;
  return true;
}
