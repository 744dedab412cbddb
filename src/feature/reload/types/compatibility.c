/* Refusing a reload whose new code would misread what the program keeps, or be called wrongly.
 *
 * Old and new code meet only at variables and functions. So it is enough to compare the type of
 * each with what it was, through all the structs that it leads to. Two more checks cover what types
 * do not show: a struct behind a `void *`, and a header that has changed for only some of its
 * users. */
#include "feature/reload/plan.h"

#include <inttypes.h>

struct checker {
  struct plan *plan;
  struct type_comparer comparer;
  bool keeps_void_pointer;
};

static struct type_change change_in(struct checker *checker, const struct definition *definition,
                                    const struct record *record) {
  if (!definition->type || !record->type)
    return (struct type_change){0};
  struct type_ref old = {record->unit->types, record->type};
  struct type_ref new = {definition->update->types, definition->type};
  /* A constant array may change its length. */
  if (definition->kind == KIND_CONSTANT && type_at(old)->kind == TYPE_ARRAY &&
      type_at(new)->kind == TYPE_ARRAY) {
    old.index = type_at(old)->target;
    new.index = type_at(new)->target;
  }
  return types_compare(&checker->comparer, old, new);
}

/* ---- Variables ---- */

const char *source_name(const struct definition *definition) {
  return after_prefix(definition->name, "_Z") ? definition->name : definition->numbering.stem;
}

void describe_migration(struct plan *plan, const struct definition *variable) {
  uint64_t old_size = variable->record->size.most;
  if (old_size == variable->size.most)
    REFUSE(plan, variable, "the running program has another layout of '%s'", source_name(variable));
  else
    REFUSE(plan, variable, "the size of '%s' changed from %" PRIu64 " to %" PRIu64 " bytes",
           variable->name, old_size, variable->size.most);
  if (variable->change)
    error_append(&plan->graph->error, ": %s", variable->change);
}

static bool check_variable(struct checker *checker, struct definition *variable) {
  struct plan *plan = checker->plan;
  bool is_thread_local = variable->flags & GRAFT_SYMBOL_THREAD_LOCAL;
  variable->change = change_in(checker, variable, variable->record).text;
  /* Clang may turn the one allocation that a pointer gets into a static, and gives that no type. */
  const char *suffix = strrchr(variable->numbering.stem, '.');
  checker->comparer.met_void_pointer |= suffix && strcmp(suffix, ".body") == 0;
  if (variable->change)
    variable->status = STATUS_MIGRATED;
  if (variable->status != STATUS_MIGRATED || (plan->options.migrate && !is_thread_local))
    return true;
  describe_migration(plan, variable);
  if (is_thread_local)
    return error_hint(
        &plan->graph->error,
        "a thread-local cannot be migrated: rename it to start it afresh, or restart the program");
  return error_hint(
      &plan->graph->error,
      "rename it to start it afresh, or restart the program; a host can also migrate it");
}

/* A piece is not what a host's callback would expect, so it cannot be migrated. */
static bool check_piece(struct checker *checker, const struct definition *piece) {
  const char *change = change_in(checker, piece, piece->old_piece).text;
  if (!change)
    return true;
  REFUSE(checker->plan, piece, "the running program has another layout of '%s': %s",
         piece->numbering.stem, change);
  return error_hint(&checker->plan->graph->error,
                    "rename it to start it afresh, or restart the program");
}

/* ---- Functions and constants ---- */

/* How old code may still reach it, or NULL. */
static const char *find_old_user(const struct plan *plan, const struct record *record) {
  if (has_importer(record))
    return find_importer(plan, record);
  if (record->was_looked_up)
    return "the host";
  if (record->kind == KIND_CONSTANT)
    return NULL;
  if (record->callers & (CALLED_BY_MAIN | CALLED_BY_MAIN_LOOP))
    return "a function that may be running";
  bool is_pointed_to =
      record->callers & CALLED_BY_POINTER || (record->evidence && record->evidence->is_state);
  return is_pointed_to ? "whatever holds a pointer to it" : NULL;
}

static bool is_in_use(const struct record *record) {
  return has_importer(record) || record->was_looked_up || record->callers ||
         (record->evidence && record->evidence->is_state);
}

/* If nothing old uses it, the new version gets a new address, so that any old code that is running
 * after all goes on with the old one. */
static bool check_interface(struct checker *checker, struct definition *definition) {
  struct plan *plan = checker->plan;
  const struct record *record = definition->record;
  checker->comparer.met_void_pointer = false;
  struct type_change change = change_in(checker, definition, record);
  /* The library's templates pass void pointers about for their own purposes. */
  if (is_in_use(record) && !definition->lambda && !(definition->flags & GRAFT_SYMBOL_WEAK))
    checker->keeps_void_pointer |= checker->comparer.met_void_pointer;
  /* A host that supplies options.migrate is responsible for the structs that changed. */
  bool is_constant = definition->kind == KIND_CONSTANT;
  if (!change.text || (plan->options.migrate && change.culprit))
    return true;
  const char *user = find_old_user(plan, record);
  if (!user) {
    definition->status = STATUS_NEW;
    return true;
  }
  REFUSE(plan, definition, "'%s' is still %s as it was by %s, but %s", definition->name,
         is_constant ? "read" : "called", user, change.text);
  if (record->importers)
    return error_hint(&plan->graph->error,
                      "rebuild %s too, and reload them together; or restart the program", user);
  return error_hint(&plan->graph->error, "undo that change, or restart the program");
}

/* ---- Structs that have changed, whoever uses them ---- */

static bool check_other_unit(struct checker *checker, const struct unit *unit) {
  struct plan *plan = checker->plan;
  struct type_comparer *comparer = &checker->comparer;
  for (uint32_t i = 0; unit->types && i < unit->types->count; i++) {
    struct type_ref theirs = {unit->types, i};
    struct type_ref old = type_index_find(&comparer->old, type_at(theirs));
    struct type_ref new = type_index_find(&comparer->new, type_at(theirs));
    /* In C, two files may each have their own struct of one name. */
    if (!old.table || !new.table || type_at(theirs)->is_declaration ||
        type_at(theirs)->line != type_at(old)->line)
      continue;
    struct type_change change = types_compare(comparer, old, new);
    bool is_symbol = type_at(old)->kind >= TYPE_FUNCTION;
    if (!change.text || change.culprit != (is_symbol ? NULL : type_at(old)) ||
        !types_compare(comparer, theirs, new).text)
      continue;
    /* A declaration may never have agreed, as `extern int table[]` does not. */
    if (is_symbol && types_compare(comparer, theirs, old).text)
      continue;
    error_set(&plan->graph->error, GRAFT_ERROR_INCOMPATIBLE, "%s has not been rebuilt since ",
              unit->name);
    if (is_symbol)
      error_append(&plan->graph->error,
                   "'%s' was declared anew: ", old.table->names + type_at(old)->name);
    error_append(&plan->graph->error, "%s", change.text);
    return error_hint(&plan->graph->error, "rebuild it too, and reload them together");
  }
  return true;
}

static bool check_changed_structs(struct checker *checker) {
  struct plan *plan = checker->plan;
  struct type_comparer *comparer = &checker->comparer;
  const char *any_change = NULL;
  const char *behind_pointer = NULL;
  VECTOR_FOR_EACH (old, &comparer->old.definitions) {
    struct type_ref new = type_index_find(&comparer->new, type_at(*old));
    bool is_at_issue = new.table && !type_at(*old)->is_system;
    const char *change = is_at_issue ? types_compare(comparer, *old, new).text : NULL;
    any_change = change ? change : any_change;
    /* GCC lists a struct that only a cast mentions, but not the pointer to it. */
    bool may_be_cast_to = type_at(*old)->is_pointed_to ||
                          (!type_at(*old)->is_held && type_at(*old)->kind < TYPE_ENUM);
    behind_pointer = change && may_be_cast_to ? change : behind_pointer;
  }
  if (behind_pointer && checker->keeps_void_pointer) {
    error_set(&plan->graph->error, GRAFT_ERROR_INCOMPATIBLE,
              "%s, and the program keeps a void pointer or untyped storage that may hold one",
              behind_pointer);
    return error_hint(&plan->graph->error, "restart the program");
  }
  const struct list *units = &plan->program->units;
  for (const struct list *at = units->next; any_change && at != units; at = at->next) {
    const struct unit *unit = CONTAINER_OF(at, struct unit, in_program);
    if (unit->linked_in != plan->program->serial && !check_other_unit(checker, unit))
      return false;
  }
  return true;
}

bool check_types(struct plan *plan) {
  struct arena *arena = plan->graph->arena;
  struct checker checker = {plan, .comparer = {.arena = arena}};
  if (!plan->is_reload)
    return true;
  VECTOR_FOR_EACH (update, &plan->updates)
    if (!type_index_add(&checker.comparer.old, arena, update->unit->types) ||
        !type_index_add(&checker.comparer.new, arena, update->types))
      return false;
  VECTOR_FOR_EACH (definition, &plan->definitions)
    if (definition->kind == KIND_VARIABLE &&
        (definition->status == STATUS_KEPT || definition->status == STATUS_MIGRATED) &&
        !check_variable(&checker, definition))
      return false;
  VECTOR_FOR_EACH (definition, &plan->definitions)
    if (definition->old_piece && !check_piece(&checker, definition))
      return false;
  checker.keeps_void_pointer = checker.comparer.met_void_pointer;
  VECTOR_FOR_EACH (definition, &plan->definitions)
    if (definition->kind != KIND_VARIABLE && definition->status == STATUS_KEPT &&
        !check_interface(&checker, definition))
      return false;
  return (plan->options.migrate || check_changed_structs(&checker)) && !plan->graph->error;
}
