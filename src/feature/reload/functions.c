/* Giving functions their permanent addresses, and choosing which references use them.
 *
 * A pointer to a function is always its stub, and so is a call from another object. A call within
 * one object goes through the stub too, so that a loop which never returns still picks up new code,
 * unless the compiler may have fitted the caller to that very callee:
 * - An optimiser changes the parameters of a static function as it sees fit.
 * - GCC keeps values in the registers that it knows the callee leaves alone (-fipa-ra). It knows of
 *   none if the callee calls outside the object.
 * Such a call stays within its generation. */
#include "arch/x86_64/redirect.h"
#include "arch/x86_64/x86_64.h"
#include "feature/reload/plan.h"

static bool add_gate(struct plan *plan) {
  graft_block block = graph_add_block(plan->graph, SECTION_BSS, NULL, sizeof(struct gate), 3);
  plan->gate = block == GRAFT_NONE ? GRAFT_NONE : graph_add_anonymous(plan->graph, block, 0);
  return plan->gate != GRAFT_NONE;
}

static bool make_home(struct plan *plan, struct version *function) {
  graft_graph *graph = plan->graph;
  /* A global's name goes to the stub. Its code keeps a copy, for debuggers and profilers. */
  if (function->flags & GRAFT_SYMBOL_GLOBAL) {
    struct symbol body = graph->symbols.items[function->symbol];
    body.flags &= GRAFT_SYMBOL_FUNCTION | SYMBOL_IFUNC;
    function->body = graph_add_local(graph, body);
    if (function->body == GRAFT_NONE)
      return false;
  }
  if (!is_inherited(function)) {
    function->home = x86_add_entry(graph, function->body, &function->detour);
    return function->home != GRAFT_NONE;
  }
  function->home = graph_add_local(graph, (struct symbol){.name = function->name});
  if (function->home == GRAFT_NONE || !plan_bind(plan, function->home, function->item))
    return false;
  if (function->fate == FATE_YIELDS)
    return true;
  uint64_t old_body = load64((const void *)(uintptr_t)function->item->slot);
  function->detour = x86_add_selector(graph, plan->gate, function->body, old_body);
  return function->detour != GRAFT_NONE;
}

static bool may_call_newer_code(const struct plan *plan, const struct version *caller,
                                const struct version *callee) {
  const struct part *part = callee->part;
  if (!caller || caller->part != part || !part->is_optimised || (callee->flags & GRAFT_SYMBOL_WEAK))
    return true;
  /* Aliases share their code, and only the first was scanned. */
  const struct version *scanned = version_at(plan, callee->block, (int64_t)callee->offset);
  return (callee->flags & GRAFT_SYMBOL_GLOBAL) && (!part->is_from_gcc || scanned->calls_outside);
}

static bool is_branch(const struct reference *reference) {
  return reference->use == USE_CALL || reference->use == USE_JUMP;
}

/* Unwind records and jump tables describe the code itself, as distances. */
static bool is_about_the_code(const struct plan *plan, const struct reference *reference) {
  const graft_graph *graph = plan->graph;
  const struct block *source = &graph->blocks.items[reference->edge.block];
  switch (edge_at(graph, reference->edge)->kind) {
  case GRAFT_EDGE_KEEP_ALIVE:
  case GRAFT_EDGE_SUBTRAHEND:
  case GRAFT_EDGE_BACK_DELTA32:
  case GRAFT_EDGE_SIZE32:
  case GRAFT_EDGE_SIZE64:
  case GRAFT_EDGE_DELTA8:
    return true;
  case GRAFT_EDGE_DELTA32:
  case GRAFT_EDGE_DELTA64:
  case GRAFT_EDGE_DIFFERENCE32:
  case GRAFT_EDGE_DIFFERENCE64:
    return block_protection(graph, source) != GRAFT_CODE || reference->use == USE_ACCESS;
  default:
    return source->section == SECTION_EH_FRAME;
  }
}

static void route(struct plan *plan, const struct reference *reference) {
  graft_graph *graph = plan->graph;
  const struct version *function = reference->to;
  struct edge *edge = edge_at(graph, reference->edge);
  /* Where the code could not be decoded, a call still shows in its edge. */
  bool is_to_start = reference->destination == (int64_t)function->offset ||
                     (reference->is_by_name && !reference->length && edge->addend == END_OF_FIELD);
  bool wants_address = is_to_start && !is_about_the_code(plan, reference);
  if (function->fate == FATE_UNTRACKED) {
    /* Such as a destructor for atexit. */
    plan->must_pin |= wants_address && !is_branch(reference) &&
                      graph->blocks.items[reference->edge.block].section != SECTION_INIT_ARRAY;
    return;
  }
  bool uses_home = wants_address &&
                   (!is_branch(reference) || may_call_newer_code(plan, reference->from, function));
  if (!uses_home && !reference->is_by_name)
    return;
  edge->addend += (int64_t)(graph->symbols.items[edge->target].value - function->offset);
  edge->target = uses_home ? function->home : function->body;
}

bool route_functions(struct plan *plan) {
  if (plan->is_reload && !add_gate(plan))
    return false;
  VECTOR_FOR_EACH (version, &plan->versions)
    if (version->kind == ITEM_FUNCTION && version->fate != FATE_UNTRACKED &&
        !make_home(plan, version))
      return false;
  VECTOR_FOR_EACH (reference, &plan->references)
    if (reference->to && reference->to->kind == ITEM_FUNCTION)
      route(plan, reference);
  return true;
}
