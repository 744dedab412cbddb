/* Giving functions their permanent addresses, and choosing which references use them.
 *
 * A pointer to a function is always its stub, and so is a call from another object. A call within
 * one object goes through the stub too, so that a loop which never returns still picks up new code,
 * unless the compiler may have fitted the caller to that very callee:
 * - An optimiser changes the parameters of a static function as it sees fit.
 * - GCC keeps values in the registers that it knows the callee leaves alone (-fipa-ra). It knows of
 *   none if the callee calls outside the object.
 * Such a call stays within its generation. */
#include "feature/reload/plan.h"
#include "link/lower.h"

static bool add_cutover(struct plan *plan) {
  graft_block block = graph_add_block(plan->graph, SECTION_BSS, NULL, sizeof(struct cutover), 3);
  plan->cutover = block == GRAFT_NONE ? GRAFT_NONE : graph_add_anonymous(plan->graph, block, 0);
  return plan->cutover != GRAFT_NONE;
}

static bool make_stub(struct plan *plan, struct definition *function) {
  graft_graph *graph = plan->graph;
  /* A global's name goes to the stub. Its code keeps a copy, for debuggers and profilers. */
  if (function->flags & GRAFT_SYMBOL_GLOBAL) {
    struct symbol code = graph->symbols.items[function->symbol];
    code.flags &= GRAFT_SYMBOL_FUNCTION | SYMBOL_IFUNC;
    function->content = graph_add_local(graph, code);
    if (function->content == GRAFT_NONE)
      return false;
  }
  if (!is_inherited(function)) {
    function->redirection = add_pointer(graph, SECTION_DATA, function->content, 0);
    function->permanent =
        add_code(graph, SECTION_STUBS, graph->arch->redirect_stub, &function->redirection);
    return function->permanent != GRAFT_NONE;
  }
  function->permanent = graph_add_local(graph, (struct symbol){.name = function->name});
  if (function->permanent == GRAFT_NONE || !plan_bind(plan, function->permanent, function->record))
    return false;
  if (function->status == STATUS_OVERRIDDEN)
    return true;
  uint64_t old_address = load64((const void *)(uintptr_t)function->record->slot);
  graft_symbol old_code =
      graph_add_local(graph, (struct symbol){.kind = GRAFT_SYMBOL_IMPORTED, .value = old_address});
  function->redirection =
      plan->processor->add_cutover_stub(graph, plan->cutover, function->content, old_code);
  return function->redirection != GRAFT_NONE;
}

bool may_call_newer_code(const struct plan *plan, const struct definition *caller,
                         const struct definition *callee) {
  const struct unit_update *update = callee->update;
  if (!caller || caller->update != update || !update->is_optimised ||
      (callee->flags & GRAFT_SYMBOL_WEAK))
    return true;
  /* Aliases share their code, and only the first was scanned. */
  const struct definition *scanned = first_alias(plan, callee);
  return (callee->flags & GRAFT_SYMBOL_GLOBAL) && (!update->is_from_gcc || scanned->calls_outside);
}

bool is_about_the_code(const struct plan *plan, const struct reference *reference) {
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
  const struct definition *function = reference->to;
  struct edge *edge = edge_at(graph, reference->edge);
  /* Where the code could not be decoded, a call still shows in its edge. */
  bool is_to_start =
      reference->destination == (int64_t)function->offset ||
      (reference->is_by_name && !reference->is_decoded && edge->addend == graph->arch->pc_addend);
  bool wants_address = is_to_start && !is_about_the_code(plan, reference);
  if (function->status == STATUS_UNTRACKED) {
    /* Such as a destructor for atexit. */
    plan->must_pin |= wants_address && !is_branch(reference) &&
                      graph->blocks.items[reference->edge.block].section != SECTION_INIT_ARRAY;
    return;
  }
  bool uses_stub = wants_address &&
                   (!is_branch(reference) || may_call_newer_code(plan, reference->from, function));
  if (!uses_stub && !reference->is_by_name)
    return;
  edge->addend += (int64_t)(graph->symbols.items[edge->target].value - function->offset);
  edge->target = uses_stub ? function->permanent : function->content;
}

bool route_functions(struct plan *plan) {
  if (plan->is_reload && !add_cutover(plan))
    return false;
  VECTOR_FOR_EACH (definition, &plan->definitions)
    if (definition->kind == KIND_FUNCTION && definition->status != STATUS_UNTRACKED &&
        !make_stub(plan, definition))
      return false;
  VECTOR_FOR_EACH (reference, &plan->references)
    if (reference->to && reference->to->kind == KIND_FUNCTION)
      route(plan, reference);
  return true;
}
