/* Which functions old code could go on calling after a reload, and so must keep their signatures.
 *
 * imports.c knows of the units that stay. Two more kinds of caller are never replaced: whoever
 * holds a pointer, and a function that is running. graft does not look at stacks. It presumes that
 * `main` and the start of each thread are running, and so is what they call outside a loop, since
 * that may hold the program's main loop. What is called inside a loop is presumed to return. */
#include "feature/reload/plan.h"

static bool note_pointer(struct plan *plan, const struct reference *reference) {
  const graft_graph *graph = plan->graph;
  const struct symbol *target = &graph->symbols.items[edge_at(graph, reference->edge)->target];
  if (is_branch(reference) || is_about_the_code(plan, reference))
    return true;
  if (reference->to) {
    if (reference->destination == (int64_t)reference->to->offset)
      reference->to->callers |= CALLED_BY_POINTER;
    return true;
  }
  struct record *record = plan->is_reload && target->kind == GRAFT_SYMBOL_IMPORTED && target->name
                              ? program_find_record(plan->program, name_of(target->name))
                              : NULL;
  return !record || VECTOR_PUSH(graph->arena, &plan->pointed_to, record);
}

struct search {
  struct plan *plan;
  VECTOR(struct definition *) running;
};

static bool presume_running(struct search *search, struct definition *function) {
  function =
      function && function->kind == KIND_FUNCTION ? first_alias(search->plan, function) : NULL;
  if (!function || function->may_be_running)
    return true;
  function->may_be_running = true;
  return VECTOR_PUSH(search->plan->graph->arena, &search->running, function);
}

bool is_main(const struct plan *plan, const struct definition *function) {
  return strcmp(function->name, plan->link->entry_name ? plan->link->entry_name : "main") == 0;
}

static bool add_roots(struct search *search, struct definition *function) {
  const struct plan *plan = search->plan;
  const struct reference *last_pointer = NULL;
  if ((is_main(plan, function) || after_prefix(function->name, "_ZNSt6thread11_State_impl")) &&
      !presume_running(search, function))
    return false;
  FOR_EACH_REFERENCE_IN(reference, plan, function) {
    const char *name = reference->to ? "" : target_name(plan, reference);
    if (reference->to && reference->to->kind == KIND_FUNCTION && !is_branch(reference))
      last_pointer = reference;
    else if (last_pointer &&
             (strcmp(name, "pthread_create") == 0 || strcmp(name, "thrd_create") == 0) &&
             !presume_running(search, last_pointer->to))
      return false;
  }
  return true;
}

static bool find_running(struct plan *plan) {
  struct search search = {.plan = plan};
  VECTOR_FOR_EACH (function, &plan->definitions)
    if (function->kind == KIND_FUNCTION && !add_roots(&search, function))
      return false;
  for (uint32_t i = 0; i < search.running.count; i++) {
    const struct definition *caller = search.running.items[i];
    uint8_t by_main = is_main(plan, caller) ? CALLED_BY_MAIN : 0;
    FOR_EACH_REFERENCE_IN(call, plan, caller) {
      bool is_in_loop = call->offset >= caller->loops_start && call->offset < caller->loops_end;
      if (!call->to || !is_branch(call) || call->destination != (int64_t)call->to->offset)
        continue;
      call->to->callers |= by_main | (is_in_loop ? CALLED_BY_MAIN_LOOP : 0);
      if (!is_in_loop && !presume_running(&search, call->to))
        return false;
    }
  }
  return true;
}

bool find_callers(struct plan *plan) {
  VECTOR_FOR_EACH (reference, &plan->references)
    if (!note_pointer(plan, reference))
      return false;
  return plan->is_reload || find_running(plan);
}
