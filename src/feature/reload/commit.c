/* Making a linked generation the running one.
 *
 * A slot changes atomically, but a reload has many. So each is first pointed at a selector, which
 * goes to the old code while a gate is shut. The gate lets the reloading thread through early, to
 * run the new initialisers. Then one store opens it to all, and the slots get the new code itself.
 * No thread can see one function new and a later one old, or new code before its variables are
 * initialised. */
#include "arch/x86_64/redirect.h"
#include "backend/native/native.h"
#include "feature/reload/plan.h"
#include "session/dependencies.h"

static void *pointer_to(const struct plan *plan, graft_symbol symbol) {
  return (void *)(uintptr_t)plan->graph->addresses[symbol];
}

/* ---- What can still fail ---- */

/* A variable that gave way to one outside the link is still the module's to look up. */
static bool is_fixture(const struct plan *plan, graft_symbol index) {
  const struct symbol *symbol = &plan->graph->symbols.items[index];
  if (index < plan->symbol_count && plan->version_of_symbol[index])
    return false;
  if (symbol->flags & SYMBOL_SYNTHETIC) /* a thunk or a copy can serve later generations */
    return !plan->is_reload && !(symbol->flags & SYMBOL_DARWIN) &&
           strcmp(symbol->name, "_GLOBAL_OFFSET_TABLE_") != 0;
  if (symbol->kind == GRAFT_SYMBOL_DEFINED)
    return !after_prefix(symbol->name, "DW.ref.");
  return symbol->kind == GRAFT_SYMBOL_ABSOLUTE ||
         (symbol->kind == GRAFT_SYMBOL_IMPORTED && (symbol->flags & SYMBOL_ONE_COPY));
}

static bool list_fixtures(struct plan *plan) {
  graft_graph *graph = plan->graph;
  VECTOR_FOR_EACH (entry, &graph->names.entries) {
    if (entry->symbol == GRAFT_NONE || !is_fixture(plan, entry->symbol))
      continue;
    struct item *item = plan_item(plan, entry->name);
    if (!item || !VECTOR_PUSH(graph->arena, &plan->fixtures, (struct fixture){entry->symbol, item}))
      return false;
    item->matched_in = plan->program->serial;
  }
  return true;
}

static bool reserve(struct plan *plan) {
  struct program *program = plan->program;
  graft_session *session = plan->link->session;
  graft_error **error = &plan->graph->error;
  session_lock(session);
  bool has_room =
      name_map_reserve(&program->items, &session->heap, plan->new_items.count, error) &&
      name_map_reserve(&program->units_by_name, &session->heap, plan->new_unit_count, error);
  session_unlock(session);
  return has_room;
}

static bool migrate(struct plan *plan, const struct version *variable) {
  graft_migration migration = {
      .size = sizeof migration,
      .object = variable->part->name,
      .symbol = variable->name,
      .old_value = (const void *)(uintptr_t)variable->item->address,
      .old_size = variable->item->size.most,
      .new_value = pointer_to(plan, variable->symbol),
      .new_size = variable->size.most,
  };
  return plan->options.migrate(plan->options.migrate_context, &migration) ||
         graph_fail_in(plan->graph, GRAFT_ERROR_INCOMPATIBLE, variable->part->object,
                       "the size of '%s' changed from %zu to %zu bytes, and the host did not "
                       "migrate it",
                       variable->name, migration.old_size, migration.new_size);
}

/* ---- The switch ---- */

static void point_slots(const struct plan *plan, bool at_selectors) {
  VECTOR_FOR_EACH (function, &plan->versions)
    if (function->kind == ITEM_FUNCTION && function->fate == FATE_KEPT)
      atomic_store_explicit(
          (_Atomic uint64_t *)(uintptr_t)function->item->slot,
          plan->graph->addresses[at_selectors ? function->detour : function->body],
          memory_order_release);
}

/* Other threads may be reading, so each word changes atomically. */
static void update_constants(const struct plan *plan, bool class_tables) {
  VECTOR_FOR_EACH (constant, &plan->versions) {
    if (constant->kind != ITEM_CONSTANT || constant->fate != FATE_KEPT ||
        is_class_table(constant->name) != class_tables)
      continue;
    _Atomic uint64_t *words = (_Atomic uint64_t *)(uintptr_t)constant->item->address;
    const uint64_t *content = pointer_to(plan, constant->body);
    for (uint64_t i = 0; i < constant->room / sizeof *words; i++)
      atomic_store_explicit(&words[i], content[i], memory_order_release);
  }
}

/* ---- The table ---- */

static void set_source(struct item *item, struct generation *source) {
  if (item->source)
    item->source->sourced_items--;
  item->source = source;
  source->sourced_items++;
}

static void place_item(const struct plan *plan, struct item *item, graft_symbol index) {
  const graft_graph *graph = plan->graph;
  const struct symbol *symbol = &graph->symbols.items[index];
  item->address = graph->addresses[index];
  item->tls = (struct tls_area){0};
  if (symbol->flags & GRAFT_SYMBOL_THREAD_LOCAL)
    item->tls = symbol->kind == GRAFT_SYMBOL_IMPORTED ? graph->tls_areas.items[symbol->place]
                                                      : graph->own_tls;
  generation_of(plan->link->module)->is_pinned |= symbol->kind == GRAFT_SYMBOL_DEFINED;
  /* Later links and loaded libraries read the first generation's exports. */
  const struct exports *exports = plan->program->first.module->exports;
  struct export *entry = (struct export *)exports_find(exports, item->node.name);
  if (plan->is_reload && entry && !((entry->flags | symbol->flags) & GRAFT_SYMBOL_THREAD_LOCAL))
    entry->address = item->address;
}

static void record_version(const struct plan *plan, const struct version *version) {
  struct item *item = version->item;
  struct size_range size = version->size;
  if (version->fate != FATE_KEPT) {
    place_item(plan, item, version->home);
    item->room = version->room;
    item->slot = version->kind == ITEM_FUNCTION ? plan->graph->addresses[version->detour] : 0;
    item->is_constructed = false;
  } else if (version->kind == ITEM_VARIABLE) {
    size = (struct size_range){max_u64(size.least, item->size.least),
                               min_u64(size.most, item->size.most)};
  }
  if (version->fate != FATE_KEPT || version->kind != ITEM_VARIABLE)
    set_source(item, generation_of(plan->link->module));
  item->size = size;
  item->users = version->users;
  item->flags = version->flags;
  item->kind = version->kind;
  item->is_withdrawn = false;
  item->is_constructed |= version->is_constructed;
  item->unit = version->part->unit;
  list_remove(&item->in_unit);
  list_insert_before(&item->unit->items, &item->in_unit);
}

static void record_fixture(const struct plan *plan, struct fixture fixture) {
  const struct symbol *symbol = &plan->graph->symbols.items[fixture.symbol];
  struct item *item = fixture.item;
  place_item(plan, item, fixture.symbol);
  item->size = (struct size_range){symbol->size, symbol->size};
  item->flags = symbol->flags;
  item->kind = ITEM_FIXED;
  item->is_withdrawn = false;
  item->unit = NULL;
  list_remove(&item->in_unit);
}

/* A withdrawn function keeps its stub and its last code, for the pointers that remain. */
static void record_part(const struct plan *plan, struct part *part) {
  struct program *program = plan->program;
  struct unit *unit = part->unit;
  for (struct list *at = unit->items.next; at != &unit->items; at = at->next) {
    struct item *item = CONTAINER_OF(at, struct item, in_unit);
    item->is_withdrawn |= item->matched_in != program->serial && !(item->flags & GRAFT_SYMBOL_WEAK);
  }
  struct item_array old_imports = unit->imports;
  unit->imports = part->imports;
  part->imports = old_imports;
  unit->has_initialisers |= part->has_initialisers;
  if (part->is_new) {
    name_map_insert(&program->units_by_name, &unit->node);
    list_insert_before(&program->units, &unit->in_program);
    part->is_new = false;
  }
}

/* Call with the lock held. */
static void record(struct plan *plan) {
  struct generation *generation = generation_of(plan->link->module);
  VECTOR_FOR_EACH (item, &plan->new_items)
    name_map_insert(&plan->program->items, &(*item)->node);
  plan->new_items.count = 0;
  VECTOR_FOR_EACH (version, &plan->versions)
    if (version->fate != FATE_UNTRACKED && version->fate != FATE_YIELDS)
      record_version(plan, version);
  VECTOR_FOR_EACH (fixture, &plan->fixtures)
    record_fixture(plan, *fixture);
  VECTOR_FOR_EACH (part, &plan->parts)
    record_part(plan, part);
  VECTOR_FOR_EACH (item, &plan->archive_imports)
    (*item)->is_used_by_archive = true;
  generation->is_pinned |= plan->must_pin || plan->has_initialisers_to_run;
  for (size_t i = 0; i < POOL_COUNT; i++) {
    generation->ranges[i].address = plan->link->link.layout.segments[i].address;
    generation->ranges[i].size = plan->link->link.layout.segments[i].size;
  }
}

/* ---- Committing ---- */

static bool commit_first(struct plan *plan) {
  graft_link *link = plan->link;
  plan->program->dso_handle = plan->graph->addresses[link->link.dso_handle];
  session_lock(link->session);
  record(plan);
  session_unlock(link->session);
  return module_commit(link->module, &plan->graph->error);
}

static bool commit_reload(struct plan *plan) {
  graft_link *link = plan->link;
  graft_module *module = link->module;
  graft_module *root = plan->program->first.module;
  struct gate *gate = pointer_to(plan, plan->gate);
  VECTOR_FOR_EACH (version, &plan->versions)
    if (version->fate == FATE_MIGRATED && !migrate(plan, version))
      return false;
  if (!native_prepare_start(module, root, &plan->graph->error))
    return false;

  gate->thread = (uintptr_t)__builtin_thread_pointer();
  point_slots(plan, true);
  session_lock(link->session);
  list_insert_before(&plan->program->generations, &module->in_session);
  module->serial = ++link->session->link_count;
  dependencies_hand_over(module, root);
  session_unlock(link->session);
  /* Initialisers must read the new constants. Failing that, old code should not. */
  if (plan->has_initialisers_to_run)
    update_constants(plan, false);
  native_construct(module);
  gate->is_open = true;
  if (!plan->has_initialisers_to_run)
    update_constants(plan, false);
  update_constants(plan, true);
  point_slots(plan, false);

  session_lock(link->session);
  record(plan);
  session_unlock(link->session);
  link->module = root;
  return true;
}

bool reload_commit(graft_link *link) {
  struct plan *plan = plan_of(link);
  return list_fixtures(plan) && reserve(plan) &&
         (plan->is_reload ? commit_reload(plan) : commit_first(plan));
}
