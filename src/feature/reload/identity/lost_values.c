/* Variables that are still in the source, but that the reload would start afresh.
 *
 * A variable's symbol can go while the variable stays. It may have moved to another file, lost or
 * gained `static`, or belong to a C++ function whose parameters have changed. Or an optimiser that
 * sees no write to it may use its initial value in its place. If the program has changed such a
 * variable, the edit does not mean to lose that, so the reload is refused. */
#include "feature/reload/plan.h"

#include <stdlib.h>

struct declaration {
  uint64_t declared_as;
  const struct unit_update *update;
  const struct definition *definition; /* NULL if it has no storage */
};

static int compare_declarations(const void *left, const void *right) {
  const struct declaration *a = left;
  const struct declaration *b = right;
  return (a->declared_as > b->declared_as) - (a->declared_as < b->declared_as);
}

/* Without DWARF, the symbol stands in for the declaration. In C++ a file's static is _ZL5count. */
static uint64_t declared_as(const struct definition *variable) {
  const char *name = variable->numbering.stem;
  const char *rest = after_prefix(name, "_ZL");
  uint64_t scope =
      variable->evidence && variable->evidence->scope != 1 ? variable->evidence->scope + 1 : 0;
  bool is_unclear =
      variable->evidence && (variable->evidence->may_be_piece || !variable->evidence->scope);
  if (variable->piece || is_guard_variable(variable) || is_iostream_counter(variable) ||
      variable->holds_labels)
    return 0;
  if (variable->update->has_dwarf || is_unclear)
    return variable->declared_as;
  return hash_mix(scope, hash_text(rest ? rest + strspn(rest, "0123456789") : name));
}

static bool refuse(struct plan *plan, const struct record *old, const struct declaration *new) {
  graft_error **error = &plan->graph->error;
  if (new->definition) {
    REFUSE(plan, new->definition,
           new->update->unit == old->unit
               ? "'%s' would lose its value, since its symbol in %s has changed"
               : "'%s' would lose its value, since it has moved here from %s",
           source_name(new->definition), old->unit->name);
    return error_hint(error, "rename it to start it afresh, or restart the program");
  }
  graph_fail_in(plan->graph, GRAFT_ERROR_INCOMPATIBLE, new->update->object,
                "the optimiser has left '%s' no storage, so it would lose its value",
                old->evidence->stem);
  return error_hint(error, "remove it if it is unused, or compile %s with -O0", new->update->name);
}

static bool check_unit(struct plan *plan, const struct unit_update *update,
                       const struct declaration *declarations, uint32_t count) {
  const struct list *records = &update->unit->records;
  for (const struct list *at = records->next; at != records; at = at->next) {
    const struct record *old = CONTAINER_OF(at, struct record, in_unit);
    if (old->kind != KIND_VARIABLE || old->is_removed || !old->declared_as || has_importer(old) ||
        old->matched_in == plan->program->serial)
      continue;
    const struct declaration *new = bsearch(&(struct declaration){.declared_as = old->declared_as},
                                            declarations, count, sizeof *new, compare_declarations);
    bool is_same_variable = new && (new->definition || (new->update == update && old->evidence));
    if (is_same_variable && !is_unmodified(old))
      return refuse(plan, old, new);
  }
  return true;
}

bool check_lost_values(struct plan *plan) {
  struct arena *arena = plan->graph->arena;
  VECTOR(struct declaration) fresh = {0};
  VECTOR_FOR_EACH (variable, &plan->definitions) {
    if (variable->kind != KIND_VARIABLE)
      continue;
    variable->declared_as = declared_as(variable);
    if (plan->is_reload && variable->status == STATUS_NEW && variable->declared_as &&
        !VECTOR_PUSH(arena, &fresh,
                     (struct declaration){variable->declared_as, variable->update, variable}))
      return false;
  }
  VECTOR_FOR_EACH (update, &plan->updates)
    for (uint32_t i = 0; plan->is_reload && i < update->optimised_out.count; i++)
      if (!VECTOR_PUSH(arena, &fresh,
                       (struct declaration){update->optimised_out.items[i], .update = update}))
        return false;
  if (!fresh.count)
    return true;
  qsort(fresh.items, fresh.count, sizeof *fresh.items, compare_declarations);
  VECTOR_FOR_EACH (update, &plan->updates)
    if (!check_unit(plan, update, fresh.items, fresh.count))
      return false;
  return true;
}
