/* Edits that a running function would never see.
 *
 * Some calls within an optimised object bypass the callee's stub; functions.c says why. If the
 * caller never returns, the callee's first version is called for good, and so is all that it calls
 * in the same way. The first link lists those functions, for the callers that callers.c presumes to
 * be running. A reload that has another version of one says so.
 *
 * If the object only counts as optimised because nothing says otherwise, the user has no reason to
 * expect that, and the reload is refused. */
#include "feature/reload/plan.h"

#include <stdlib.h>

struct search {
  struct plan *plan;
  VECTOR(struct definition *) found;
};

/* Follows the calls that `caller` makes from `offset` on. */
static bool follow_calls(struct search *search, const struct definition *caller, uint64_t offset) {
  struct plan *plan = search->plan;
  FOR_EACH_REFERENCE_IN(call, plan, caller) {
    if (call->offset < offset || !is_branch(call) || !call->to || call->to->kind != KIND_FUNCTION ||
        call->to->update != caller->update)
      continue;
    struct definition *callee = first_alias(plan, call->to);
    bool uses_stub = !is_about_the_code(plan, call) && may_call_newer_code(plan, caller, call->to);
    if (uses_stub || !callee || callee == caller || callee->is_called_directly)
      continue;
    callee->is_called_directly = true;
    if (!VECTOR_PUSH(plan->graph->arena, &search->found, callee))
      return false;
  }
  return true;
}

static uint64_t version_of(const struct plan *plan, struct definition *function) {
  if (!function->fingerprint)
    fingerprint_function(plan, function);
  return hash_mix(function->stem_hash, function->fingerprint);
}

static bool remember(struct plan *plan, struct definition *function) {
  struct arena *arena = &plan->program->arena;
  struct unit_update *update = function->update;
  struct direct_callee callee = {
      .next = update->unit->direct_callees,
      .name = arena_string(arena, function->name, strcspn(function->name, ".")),
      .version = version_of(plan, function),
      .may_be_unoptimised = !plan->processor->has_unoptimised_prologue && !update->has_dwarf};
  update->unit->direct_callees = callee.name ? arena_copy(arena, &callee, sizeof callee) : NULL;
  return update->unit->direct_callees != NULL;
}

/* Only `main` is sure to be running. Of another function, what comes before its loops is presumed
 * to be over. */
static bool list_direct_callees(struct plan *plan) {
  struct search search = {.plan = plan};
  VECTOR_FOR_EACH (caller, &plan->definitions) {
    if (!caller->may_be_running || !caller->update->is_optimised)
      continue;
    bool is_sure = is_main(plan, caller);
    if ((is_sure || caller->loops_end) &&
        !follow_calls(&search, caller, is_sure ? 0 : caller->loops_start))
      return false;
  }
  for (uint32_t i = 0; i < search.found.count; i++)
    if (!remember(plan, search.found.items[i]) || !follow_calls(&search, search.found.items[i], 0))
      return false;
  return true;
}

static int compare_versions(const void *left, const void *right) {
  uint64_t a = load64(left);
  uint64_t b = load64(right);
  return (a > b) - (a < b);
}

static bool report(struct plan *plan, const struct unit_update *update,
                   const struct direct_callee *callee) {
  if (!callee->may_be_unoptimised)
    return plan_event(plan, GRAFT_RELOAD_OLD_CODE_CALLED, update->name, callee->name);
  graph_fail_in(plan->graph, GRAFT_ERROR_INCOMPATIBLE, update->object,
                "'%s' changed, but a running function of this object would go on calling its old "
                "code",
                callee->name);
  return error_hint(&plan->graph->error, "compile with -O0 -g, or move the caller to an object of "
                                         "its own; then restart the program");
}

bool check_stale_calls(struct plan *plan) {
  if (!plan->is_reload)
    return list_direct_callees(plan);
  uint64_t *versions =
      arena_array(plan->graph->arena, plan->definitions.count + (size_t)1, sizeof *versions, 0);
  size_t count = 0;
  if (!versions)
    return false;
  VECTOR_FOR_EACH (function, &plan->definitions)
    if (function->kind == KIND_FUNCTION && function->update->unit->direct_callees)
      versions[count++] = version_of(plan, function) + function->update->unit->number;
  qsort(versions, count, sizeof *versions, compare_versions);
  VECTOR_FOR_EACH (update, &plan->updates) {
    const struct direct_callee *callee = update->is_removal ? NULL : update->unit->direct_callees;
    for (; callee; callee = callee->next) {
      uint64_t version = callee->version + update->unit->number;
      if (!bsearch(&version, versions, count, sizeof version, compare_versions) &&
          !report(plan, update, callee))
        return false;
    }
  }
  return true;
}
