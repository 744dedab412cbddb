/* Deciding which record each definition is the new version of, and what becomes of it.
 *
 * A global is known by its name, and a static function by its unit and name. Static variables, and
 * all that compilers number, are left to families.c. */
#include "feature/reload/plan.h"

#include <inttypes.h>

struct record *plan_record(struct plan *plan, struct name key) {
  struct record *record = program_find_record(plan->program, key);
  if (record || !VECTOR_RESERVE(plan->graph->arena, &plan->new_records, 1))
    return record;
  record = record_new(plan->program, key, &plan->graph->error);
  if (record)
    plan->new_records.items[plan->new_records.count++] = record;
  return record;
}

struct name unit_key(struct plan *plan, uint32_t unit, const char *prefix, const char *name) {
  char *key = arena_alloc(plan->graph->arena, 2 * sizeof unit + 2 + strlen(prefix) + strlen(name));
  char *end = key;
  if (!key)
    return (struct name){0};
  for (; unit; unit /= 16)
    *end++ = "0123456789abcdef"[unit % 16];
  *end++ = ' ';
  end = stpcpy(stpcpy(end, prefix), name);
  return name_sized(key, (size_t)(end - key));
}

/* ---- Statuses ---- */

static bool is_same_size(struct size_range a, struct size_range b) {
  return a.least <= b.most && b.least <= a.most;
}

/* A sum, which stays the same when virtual functions trade slots. */
static uint64_t sum_of_targets(const struct plan *plan, const struct definition *table) {
  uint64_t sum = 0;
  FOR_EACH_REFERENCE_IN(reference, plan, table)
  sum += reference->token;
  return sum;
}

static bool check_class_table(struct plan *plan, const struct definition *table) {
  const struct record *record = table->record;
  if (!is_same_size(record->size, table->size))
    REFUSE(plan, table, "the size of '%s' changed from %" PRIu64 " to %" PRIu64 " bytes",
           table->name, record->size.most, table->size.most);
  else if (table->outline == record->outline && table->fingerprint != record->fingerprint)
    REFUSE(plan, table, "the order of the entries of '%s' changed", table->name);
  else
    return true;
  return error_hint(&plan->graph->error, "existing objects of the class have its old virtual "
                                         "functions and bases: restart the program");
}

bool assign_record(struct plan *plan, struct definition *definition, struct record *record) {
  if (!record)
    return false;
  bool is_table = definition->kind == KIND_CONSTANT && is_class_table(definition->name);
  bool fits = definition->room && definition->size.most <= record->room;
  definition->record = record;
  definition->status = STATUS_NEW;
  record->matched_in = plan->program->serial;
  if (is_table)
    definition->outline = sum_of_targets(plan, definition);
  if (record->kind != definition->kind ||
      ((record->flags ^ definition->flags) & GRAFT_SYMBOL_THREAD_LOCAL))
    return true;
  /* A function that comes back gets its old stub, which pointers may still hold. */
  if (definition->kind == KIND_FUNCTION)
    definition->status = STATUS_KEPT;
  else if (record->is_removed)
    return true;
  else if (definition->kind == KIND_CONSTANT)
    definition->status = fits ? STATUS_KEPT : STATUS_NEW;
  else if (is_same_size(record->size, definition->size) && definition->size.most <= record->room)
    definition->status = STATUS_KEPT;
  else
    definition->status = STATUS_MIGRATED;
  return !is_table || check_class_table(plan, definition);
}

/* ---- Globals ---- */

static bool fail_duplicate(struct plan *plan, graft_object object, const struct record *record) {
  graph_fail_in(plan->graph, GRAFT_ERROR_DUPLICATE, object,
                "duplicate symbol '%s', also defined in %s", record->text,
                record->unit ? record->unit->name : "an archive that is linked already");
  const struct unit_update *update = object == GRAFT_NONE ? NULL : plan->update_of_object[object];
  if (update && update->is_new && record->unit && !(plan->flags & GRAFT_RELOAD_WHOLE_PROGRAM))
    return error_hint(&plan->graph->error, "to replace that object, reload it under that name");
  return error_hint(&plan->graph->error, "remove one definition, or make it static or weak");
}

static bool stays_defined(const struct plan *plan, const struct record *record) {
  return !record->is_removed && !(record->flags & SYMBOL_SYNTHETIC) &&
         !is_being_replaced(plan, record);
}

/* Of two weak definitions the newer wins, so that editing an inline function takes effect. */
static bool match_global(struct plan *plan, struct definition *definition) {
  struct record *record = plan_record(plan, name_of(definition->name));
  if (!record || !stays_defined(plan, record) ||
      (record->unit && (record->flags & GRAFT_SYMBOL_WEAK)))
    return assign_record(plan, definition, record);
  definition->record = record;
  definition->status = STATUS_OVERRIDDEN;
  return (definition->flags & GRAFT_SYMBOL_WEAK) ||
         fail_duplicate(plan, definition->update->object, record);
}

/* A member that a reload pulls from a plain archive may define what the program has. */
static bool match_members(struct plan *plan) {
  const graft_graph *graph = plan->graph;
  VECTOR_FOR_EACH (entry, &graph->names.entries) {
    if (entry->symbol >= plan->symbol_count || plan->definition_of_symbol[entry->symbol])
      continue;
    const struct symbol *symbol = &graph->symbols.items[entry->symbol];
    const struct record *record = program_find_record(plan->program, entry->name);
    if (!record || record->is_removed || is_being_replaced(plan, record) ||
        (symbol->kind != GRAFT_SYMBOL_DEFINED && symbol->kind != GRAFT_SYMBOL_BOUNDARY))
      continue;
    bool is_section_bound =
        after_prefix(record->text, "__start_") || after_prefix(record->text, "__stop_");
    if ((symbol->flags & SYMBOL_SYNTHETIC) ? !is_section_bound : (record->flags & SYMBOL_SYNTHETIC))
      continue;
    if (!(symbol->flags & (GRAFT_SYMBOL_WEAK | SYMBOL_SYNTHETIC)))
      return fail_duplicate(plan, entry->object, record);
    if (!plan_bind(plan, entry->symbol, record))
      return false;
  }
  return true;
}

/* ---- Statics ---- */

/* A name with a dot is a clone or a piece of a function, which only its own object can call. Other
 * static constants need no permanent address: each generation reads its own. */
static bool is_tracked_static(const struct definition *definition) {
  if (definition->kind == KIND_FUNCTION)
    return !strchr(definition->numbering.stem, '.') && !definition->numbering.suffix &&
           !is_generated_initialiser(definition->name) &&
           !after_prefix(definition->name, "__tcf_") &&
           !after_prefix(definition->name, "__cxx_global_array_dtor");
  return definition->kind == KIND_VARIABLE || is_class_table(definition->name);
}

static bool match_static(struct plan *plan, struct definition *definition,
                         struct name_table *seen) {
  struct arena *arena = plan->graph->arena;
  struct name key = unit_key(plan, definition->update->unit->number, "", definition->name);
  uint32_t seen_count = seen->entries.count;
  uint32_t index = key.text ? names_enter(seen, arena, key) : GRAFT_NONE;
  if (index == GRAFT_NONE)
    return false;
  if (index == seen_count)
    return assign_record(plan, definition, plan_record(plan, key));
  /* Only `ld -r` makes such an object. The first has the record, and can be told of no change. */
  if (!plan->is_reload)
    return true;
  REFUSE(plan, definition, "cannot tell which of the statics named '%s' is which",
         definition->name);
  return error_hint(&plan->graph->error,
                    "give each a name of its own, or link its files as objects of their own");
}

static bool has_family(const struct plan *plan, const struct definition *definition) {
  bool is_numbered = definition->numbering.unnamed_types || definition->numbering.is_local;
  if (!(definition->flags & GRAFT_SYMBOL_GLOBAL))
    return is_numbered || definition->kind == KIND_VARIABLE;
  if (!is_numbered || !(definition->flags & GRAFT_SYMBOL_WEAK))
    return false;
  const struct record *namesake = program_find_record(plan->program, name_of(definition->name));
  return !namesake || namesake->is_removed || namesake->evidence;
}

/* ---- All together ---- */

/* A constant can have a permanent copy unless its meaning depends on where it lies. */
static void find_immovable_constants(struct plan *plan) {
  const graft_graph *graph = plan->graph;
  VECTOR_FOR_EACH (definition, &plan->definitions) {
    const char *section =
        graph->sections.items[graph->blocks.items[definition->block].section].name;
    if (definition->kind == KIND_CONSTANT && section[0] != '.' && !strchr(section, ','))
      definition->room = 0; /* __start_ and __stop_ may enclose it */
  }
  VECTOR_FOR_EACH (reference, &plan->references) {
    struct definition *holder = reference->holder;
    const struct edge *edge = edge_at(graph, reference->edge);
    if (holder && holder->kind == KIND_CONSTANT &&
        (edge->kind != GRAFT_EDGE_POINTER64 || edge->offset + 8 > holder->offset + holder->room))
      holder->room = 0;
  }
}

bool match_definitions(struct plan *plan) {
  VECTOR(struct definition *) members = {0};
  struct name_table statics = {0};
  find_immovable_constants(plan);
  VECTOR_FOR_EACH (definition, &plan->definitions) {
    bool is_global = definition->flags & GRAFT_SYMBOL_GLOBAL;
    bool is_matched = true;
    if (!is_global && !is_tracked_static(definition))
      continue;
    if (has_family(plan, definition))
      is_matched = VECTOR_PUSH(plan->graph->arena, &members, definition);
    else
      is_matched =
          is_global ? match_global(plan, definition) : match_static(plan, definition, &statics);
    if (!is_matched)
      return false;
  }
  if (!match_families(plan, members.items, members.count))
    return false;
  /* An optimiser may drop a variable and keep its guard. Once the variable is back, the guard must
   * not say that it has been initialised. */
  VECTOR_FOR_EACH (variable, &plan->definitions)
    if (variable->status == STATUS_NEW && variable->guard && variable->guard->status == STATUS_KEPT)
      variable->guard->status = STATUS_NEW;
  return !plan->is_reload || match_members(plan);
}
