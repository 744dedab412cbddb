/* Making a linked generation the running one.
 *
 * A slot changes atomically, but a reload changes many. So each is first pointed at a *cutover
 * stub*, which reads one shared flag and goes to the old code while that is clear. The stubs let
 * the reloading thread through early, to run the new initialisers. Then one store sets the flag,
 * and the slots get the new code itself. No thread can see one function new and a later one old, or
 * new code before its variables are initialised. */
#include "backend/native/native.h"
#include "feature/reload/plan.h"
#include "session/dependencies.h"

static void *pointer_to(const struct plan *plan, graft_symbol symbol) {
  return (void *)(uintptr_t)plan->graph->addresses[symbol];
}

/* ---- What can still fail ---- */

/* A variable that gave way to one outside the link is still the module's to look up. */
static bool is_fixed(const struct plan *plan, graft_symbol index) {
  const struct symbol *symbol = &plan->graph->symbols.items[index];
  if (index < plan->symbol_count && plan->definition_of_symbol[index])
    return false;
  if (symbol->flags & SYMBOL_SYNTHETIC) /* a thunk or a copy can serve later generations */
    return !plan->is_reload && !(symbol->flags & SYMBOL_ABI_BITS) &&
           strcmp(symbol->name, "_GLOBAL_OFFSET_TABLE_") != 0;
  if (symbol->kind == GRAFT_SYMBOL_DEFINED)
    return !after_prefix(symbol->name, "DW.ref.");
  return symbol->kind == GRAFT_SYMBOL_ABSOLUTE ||
         (symbol->kind == GRAFT_SYMBOL_IMPORTED && (symbol->flags & SYMBOL_ONE_COPY));
}

static bool list_fixed_symbols(struct plan *plan) {
  graft_graph *graph = plan->graph;
  VECTOR_FOR_EACH (entry, &graph->names.entries) {
    if (entry->symbol == GRAFT_NONE || !is_fixed(plan, entry->symbol))
      continue;
    struct record *record = plan_record(plan, entry->name);
    if (!record || !VECTOR_PUSH(graph->arena, &plan->fixed_symbols,
                                (struct fixed_symbol){entry->symbol, record}))
      return false;
    record->matched_in = plan->program->serial;
  }
  return true;
}

static bool reserve(struct plan *plan) {
  struct program *program = plan->program;
  graft_session *session = plan->link->session;
  graft_error **error = &plan->graph->error;
  session_lock(session);
  bool has_room =
      name_map_reserve(&program->records, &session->heap, plan->new_records.count, error) &&
      name_map_reserve(&program->units_by_name, &session->heap, plan->new_unit_count, error);
  session_unlock(session);
  return has_room;
}

static bool migrate(struct plan *plan, const struct definition *variable) {
  graft_migration migration = {
      .size = sizeof migration,
      .object = variable->update->name,
      .symbol = variable->name,
      .old_value = (const void *)(uintptr_t)variable->record->address,
      .old_size = variable->record->size.most,
      .new_value = pointer_to(plan, variable->symbol),
      .new_size = variable->size.most,
  };
  if (plan->options.migrate(plan->options.migrate_context, &migration))
    return true;
  describe_migration(plan, variable);
  return error_append(&plan->graph->error, ", and the host did not migrate it");
}

/* Two modules that held each other could never be freed. */
static bool check_for_cycle(struct plan *plan) {
  graft_module *root = plan->program->first.module;
  const struct dependency *dependencies = plan->link->module->dependencies;
  const struct dependency *first = dependencies;
  while (first && (!first->module || first->module == root))
    first = first->next;
  if (!first)
    return true;
  session_lock(root->session);
  for (graft_module *chain = dependants_chain(root); chain;) {
    const graft_module *user = chain_pop(&chain);
    for (const struct dependency *used = first; used && user != root && !plan->graph->error;
         used = used->next) {
      if (used->module != user)
        continue;
      error_set(&plan->graph->error, GRAFT_ERROR_INCOMPATIBLE,
                "%s would now use %s, which depends on it", root->name, user->name);
      error_hint(&plan->graph->error,
                 "have that module pass in a pointer, or link the two as one module");
    }
  }
  session_unlock(root->session);
  return !plan->graph->error;
}

/* ---- The cutover ---- */

static void point_slots(const struct plan *plan, bool at_cutover_stubs) {
  VECTOR_FOR_EACH (function, &plan->definitions)
    if (function->kind == KIND_FUNCTION && function->status == STATUS_KEPT)
      atomic_store_explicit(
          (_Atomic uint64_t *)(uintptr_t)function->record->slot,
          plan->graph->addresses[at_cutover_stubs ? function->redirection : function->content],
          memory_order_release);
}

/* Other threads may be reading, so each word changes atomically. */
static void update_constants(const struct plan *plan, bool class_tables) {
  VECTOR_FOR_EACH (constant, &plan->definitions) {
    if (constant->kind != KIND_CONSTANT || constant->status != STATUS_KEPT ||
        is_class_table(constant->name) != class_tables)
      continue;
    _Atomic uint64_t *words = (_Atomic uint64_t *)(uintptr_t)constant->record->address;
    const uint64_t *content = pointer_to(plan, constant->content);
    for (uint64_t i = 0; i < constant->room / sizeof *words; i++)
      atomic_store_explicit(&words[i], content[i], memory_order_release);
  }
}

static void update_data(struct plan *plan) {
  update_constants(plan, false);
  apply_initial_values(plan);
}

/* ---- The symbol table ---- */

static void set_source(struct record *record, struct generation *source) {
  struct generation *old = record->source;
  record->source = source;
  source->live_records++;
  if (old) {
    old->live_records--;
    generation_review(old);
  }
}

static void place_record(const struct plan *plan, struct record *record, graft_symbol index) {
  const graft_graph *graph = plan->graph;
  const struct symbol *symbol = &graph->symbols.items[index];
  record->address = graph->addresses[index];
  record->tls = (struct tls_area){0};
  if (symbol->flags & GRAFT_SYMBOL_THREAD_LOCAL)
    record->tls = symbol->kind == GRAFT_SYMBOL_IMPORTED ? graph->tls_areas.items[symbol->place]
                                                        : graph->own_tls;
  generation_of(plan->link->module)->is_pinned |= symbol->kind == GRAFT_SYMBOL_DEFINED;
  /* Later links and loaded libraries read the first generation's exports. */
  struct exports *exports = plan->program->first.module->exports;
  const struct export *entry = exports_find(exports, record->node.name);
  if (plan->is_reload && entry && !((entry->flags | symbol->flags) & GRAFT_SYMBOL_THREAD_LOCAL))
    exports_move(exports, entry, record->address);
}

static void commit_definition(const struct plan *plan, const struct definition *definition) {
  struct record *record = definition->record;
  struct size_range size = definition->size;
  if (definition->status != STATUS_KEPT) {
    place_record(plan, record, definition->permanent);
    record->room = definition->room;
    record->slot =
        definition->kind == KIND_FUNCTION ? plan->graph->addresses[definition->redirection] : 0;
    record->is_constructed = false;
    record->initial_value = definition->initial_value;
    record->given_fingerprint = definition->fingerprint;
    record->callers = 0;
  } else if (definition->kind == KIND_VARIABLE) {
    size = (struct size_range){max_u64(size.least, record->size.least),
                               min_u64(size.most, record->size.most)};
  }
  if (definition->status != STATUS_KEPT || definition->kind != KIND_VARIABLE)
    set_source(record, generation_of(plan->link->module));
  record->size = size;
  record->fingerprint = definition->fingerprint;
  record->outline = definition->outline;
  record->constructor_fingerprint = definition->constructor_fingerprint;
  record->declared_as = definition->declared_as;
  record->type = definition->type;
  record->callers |= definition->callers;
  record->has_labels = definition->has_labels;
  if (definition->evidence) {
    bool was_state = definition->status == STATUS_KEPT && record->evidence->is_state;
    *record->evidence = *definition->evidence;
    record->evidence->is_state |= was_state;
    record->evidence->identity = identity_of_lambda(definition);
  }
  record->flags = definition->flags;
  record->kind = definition->kind;
  record->is_removed = false;
  record->is_constructed |= definition->is_constructed;
  record->unit = definition->update->unit;
  list_remove(&record->in_unit);
  list_insert_before(&record->unit->records, &record->in_unit);
}

static void commit_fixed(const struct plan *plan, struct fixed_symbol fixed) {
  const struct symbol *symbol = &plan->graph->symbols.items[fixed.symbol];
  struct record *record = fixed.record;
  place_record(plan, record, fixed.symbol);
  record->size = (struct size_range){symbol->size, symbol->size};
  record->flags = symbol->flags;
  record->kind = KIND_FIXED;
  record->is_removed = false;
  record->unit = NULL;
  record->type = 0;
  list_remove(&record->in_unit);
}

static void commit_family(const struct family_update *family) {
  struct record *last = family->head;
  for (uint32_t i = 0; i < family->count; i++)
    last = last->next_in_family = family->members[i];
  last->next_in_family = NULL;
}

/* Call with the lock held. */
static void commit_records(struct plan *plan) {
  struct generation *generation = generation_of(plan->link->module);
  VECTOR_FOR_EACH (record, &plan->new_records)
    name_map_insert(&plan->program->records, &(*record)->node);
  plan->new_records.count = 0;
  VECTOR_FOR_EACH (definition, &plan->definitions)
    if (definition->status != STATUS_UNTRACKED && definition->status != STATUS_OVERRIDDEN)
      commit_definition(plan, definition);
  VECTOR_FOR_EACH (fixed, &plan->fixed_symbols)
    commit_fixed(plan, *fixed);
  commit_units(plan);
  VECTOR_FOR_EACH (family, &plan->families)
    commit_family(family);
  VECTOR_FOR_EACH (record, &plan->pointed_to)
    (*record)->callers |= CALLED_BY_POINTER;
  VECTOR_FOR_EACH (record, &plan->archive_imports)
    (*record)->is_used_by_archive = true;
  generation->is_pinned |= plan->must_pin || plan->has_initialisers_to_run;
  for (size_t i = 0; i < POOL_COUNT; i++) {
    generation->ranges[i].address = plan->link->link.layout.segments[i].address;
    generation->ranges[i].size = plan->link->link.layout.segments[i].size;
  }
  generation_review(generation);
}

/* ---- Committing ---- */

static bool commit_first(struct plan *plan) {
  graft_link *link = plan->link;
  plan->program->dso_handle = plan->graph->addresses[link->link.dso_handle];
  session_lock(link->session);
  commit_records(plan);
  session_unlock(link->session);
  return module_commit(link->module, &plan->graph->error);
}

static bool commit_reload(struct plan *plan) {
  graft_link *link = plan->link;
  graft_module *module = link->module;
  graft_module *root = plan->program->first.module;
  struct cutover *cutover = pointer_to(plan, plan->cutover);
  if (!check_for_cycle(plan))
    return false;
  VECTOR_FOR_EACH (definition, &plan->definitions)
    if (definition->status == STATUS_MIGRATED && !migrate(plan, definition))
      return false;
  if (!native_prepare_start(module, root, &plan->graph->error))
    return false;

  cutover->thread = (uintptr_t)__builtin_thread_pointer();
  point_slots(plan, true);
  session_lock(link->session);
  list_insert_before(&plan->program->generations, &module->in_session);
  module->serial = ++link->session->link_count;
  dependencies_hand_over(module, root);
  session_unlock(link->session);
  /* Initialisers must read the new constants. Failing that, old code should not. */
  if (plan->has_initialisers_to_run)
    update_data(plan);
  native_construct(module, plan->program->argc, plan->program->argv);
  cutover->is_open = true;
  if (!plan->has_initialisers_to_run)
    update_data(plan);
  update_constants(plan, true);
  point_slots(plan, false);

  session_lock(link->session);
  commit_records(plan);
  session_unlock(link->session);
  link->module = root;
  for (uint32_t i = 0; plan->report && i < plan->events.count; i++)
    plan->report(plan->report_context, &plan->events.items[i]);
  return true;
}

bool reload_commit(graft_link *link) {
  struct plan *plan = plan_of(link);
  return list_fixed_symbols(plan) && reserve(plan) && remember_initial_values(plan) &&
         (plan->is_reload ? commit_reload(plan) : commit_first(plan));
}
