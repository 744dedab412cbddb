/* Running the initialisers of what is new, and no others.
 *
 * A constructor or destructor function that the programmer wrote runs if its name is new. C++
 * globals are harder, since one generated function initialises all those of a file. It is cut into
 * steps, and each step is judged by the variables that no earlier step has mentioned:
 * - Unoptimised, clang gives each variable a function, and so a step.
 * - Unoptimised, GCC writes one statement after another, with nothing live in between. A step ends
 *   where a variable has been stored, constructed or registered for destruction.
 * - Optimised code is a single step.
 * A step that is for both kept and new variables can be neither run nor skipped, and is refused. */
#include "feature/reload/plan.h"

struct step {
  const struct reference *first, *end;
};

struct verdict {
  const struct definition *added;       /* a new variable */
  const struct definition *constructed; /* one whose initialiser has run before */
  bool touches_state;                   /* it mentions any kept variable of the unit */
  bool has_effect;                      /* beyond setting up <iostream> */
};

bool is_generated_initialiser(const char *name) {
  return after_prefix(name, "_GLOBAL__sub_I") || after_prefix(name, "_GLOBAL__I") ||
         after_prefix(name, "__cxx_global_var_init") ||
         after_prefix(name, "_Z41__static_initialization_and_destruction");
}

static bool refers_to(const struct plan *plan, const struct reference *reference,
                      const char *prefix) {
  return after_prefix(target_name(plan, reference), prefix) != NULL;
}

/* The variable of the same unit that the reference mentions, or NULL. */
static struct definition *variable_of(const struct reference *reference) {
  struct definition *to = reference->to;
  return to && to->kind == KIND_VARIABLE && to->update == reference->from->update &&
                 !is_guard_variable(to)
             ? to
             : NULL;
}

static struct step whole(const struct plan *plan, const struct definition *function) {
  const struct reference *first = plan->references.items + function->first_reference;
  return (struct step){first, first + function->reference_count};
}

static bool is_call_to_initialiser(const struct reference *reference) {
  return reference->to && reference->to != reference->from &&
         reference->to->kind == KIND_FUNCTION && is_generated_initialiser(reference->to->name);
}

/* ---- Judging ---- */

/* Unoptimised, a step constructs the last variable that it mentions, and only reads the others. */
static void fingerprint_step(struct step step) {
  struct definition *last = NULL;
  uint64_t hash = 0;
  for (const struct reference *reference = step.first; reference < step.end; reference++)
    hash = hash_mix(hash, reference->token);
  for (const struct reference *reference = step.end; reference-- > step.first && !last;) {
    struct definition *variable = variable_of(reference);
    bool is_optimised = reference->from->update->is_optimised;
    if (!variable || is_iostream_counter(variable))
      continue;
    if (!variable->is_constructed && !variable->constructor_fingerprint) {
      variable->constructor_fingerprint = hash << 1 | is_optimised;
      variable->update->constructed_count++;
    }
    last = is_optimised ? NULL : variable;
  }
}

static void weigh(const struct plan *plan, struct step step, struct verdict *verdict) {
  if (step.first < step.end)
    fingerprint_step(step);
  for (const struct reference *reference = step.first; reference < step.end; reference++) {
    struct definition *variable = variable_of(reference);
    verdict->has_effect |=
        !(variable && is_iostream_counter(variable)) && !is_call_to_initialiser(reference) &&
        !refers_to(plan, reference, "_ZNSt8ios_base4Init") &&
        !refers_to(plan, reference, "__cxa_atexit") && !refers_to(plan, reference, "__dso_handle");
    if (!variable || variable->is_constructed)
      continue;
    variable->is_constructed = true;
    if (variable->status == STATUS_NEW) {
      verdict->added = variable;
    } else if (!is_iostream_counter(variable)) { /* which only counts, and may do so again */
      verdict->touches_state = true;
      /* A weak variable has a guard, which remembers. */
      if (variable->record->is_constructed && !(variable->flags & GRAFT_SYMBOL_WEAK))
        verdict->constructed = variable;
    }
  }
}

static bool fail_mixed(struct plan *plan, const struct definition *added) {
  graph_fail_in(plan->graph, GRAFT_ERROR_INCOMPATIBLE, added->update->object,
                "cannot initialise the new '%s' without running other initialisers again",
                added->name);
  if (!plan->processor->write_skip && added->update->is_from_gcc)
    return error_hint(&plan->graph->error,
                      "on %s, graft cannot take GCC's initialisers apart: make the variable a "
                      "function's static",
                      plan->graph->arch->name);
  if (added->update->is_optimised)
    return error_hint(&plan->graph->error,
                      "compile %s with -O0, or make the variable a function's static",
                      added->update->name);
  return error_hint(&plan->graph->error, "make the variable a function's static");
}

static bool judge(struct plan *plan, struct unit_update *update, struct verdict verdict,
                  bool *must_run) {
  bool had_initialisers = update->unit->has_initialisers;
  update->has_initialisers |= verdict.has_effect;
  /* An optimiser may have inlined a constructor so far that its variable is never mentioned. */
  if (verdict.added && (verdict.constructed || (update->is_optimised && had_initialisers &&
                                                !(verdict.added->flags & GRAFT_SYMBOL_WEAK))))
    return fail_mixed(plan, verdict.added);
  *must_run = verdict.added || (verdict.has_effect && !had_initialisers && !verdict.touches_state);
  /* A global may have moved here from another file. */
  *must_run |= update->is_new && !verdict.constructed;
  plan->has_initialisers_to_run |= *must_run;
  return true;
}

/* ---- GCC's statements ---- */

/* Whether the symbol is a constructor ('C') or a destructor ('D'). */
static bool is_special_member(const char *name, char letter) {
  for (const char *at = name; after_prefix(name, "_ZN") && (at = strchr(at, letter)); at++)
    if ((at[1] == '1' || at[1] == '2') && (at[2] == 'E' || at[2] == 'I'))
      return true;
  return false;
}

/* The code from the end of the instruction that has reference `from`, or else from the start of
 * the function, to the end of the one that has `to`. */
static struct bytes code_between(const struct plan *plan, const struct reference *from,
                                 const struct reference *to) {
  uint64_t start = from ? from->instruction_end : to->from->offset;
  const uint8_t *code = plan->graph->blocks.items[to->edge.block].content;
  return (struct bytes){code + start,
                        to->instruction_end > start ? to->instruction_end - start : 0};
}

/* Whether the call is to a constructor, with one of the file's variables as `this`. */
static bool constructs_variable(const struct plan *plan, const struct reference *call) {
  if (call->use != USE_CALL || !is_special_member(target_name(plan, call), 'C'))
    return false;
  const struct reference *start = whole(plan, call->from).first;
  const struct reference *first = call;
  while (first > start && first[-1].use != USE_CALL)
    first--;
  struct bytes code = code_between(plan, first > start ? first - 1 : NULL, call);
  size_t load = plan->processor->find_first_argument(code);
  if (load == SIZE_MAX)
    return false;
  while (first < call && first->offset < call->instruction_end - code.size + load)
    first++;
  return variable_of(first) && first->destination == (int64_t)first->to->offset;
}

/* Whether the reference is the last of a statement that initialises a variable, but for the
 * destructors of temporaries. `step` ends after it. */
static bool completes_variable(const struct plan *plan, struct step step) {
  const struct reference *last = step.end - 1;
  if (last->use != USE_STORE || !variable_of(last))
    return constructs_variable(plan, last);
  for (const struct reference *earlier = step.first; earlier < last; earlier++)
    if (earlier->to == last->to)
      return false;
  return true;
}

/* If `rest` starts by registering the destructor of a variable that `statement` mentions, returns
 * the end of that. The three arguments may be loaded in any order. */
static const struct reference *skip_registration(const struct plan *plan, struct step statement,
                                                 struct step rest) {
  enum {
    ATEXIT_ARGUMENTS = 3
  };
  const struct reference *call = rest.first + ATEXIT_ARGUMENTS;
  if (rest.end - rest.first <= ATEXIT_ARGUMENTS || !refers_to(plan, call, "__cxa_atexit"))
    return rest.first;
  for (const struct reference *argument = rest.first; argument < call; argument++) {
    bool is_mentioned = !variable_of(argument);
    for (const struct reference *earlier = statement.first; earlier < statement.end; earlier++)
      is_mentioned |= earlier->to == argument->to;
    if (!is_mentioned || argument->use == USE_CALL)
      return rest.first;
  }
  return call + 1;
}

/* The end of the statement that starts `rest`, or NULL if that cannot be seen. */
static const struct reference *end_of_statement(const struct plan *plan, struct step rest) {
  for (const struct reference *end = rest.first + 1; end <= rest.end; end++) {
    if (refers_to(plan, end - 1, "__cxa_atexit"))
      return end[-1].use == USE_CALL ? end : NULL;
    if (!completes_variable(plan, (struct step){rest.first, end}))
      continue;
    while (end < rest.end && end->use == USE_CALL && is_special_member(target_name(plan, end), 'D'))
      end++;
    return skip_registration(plan, (struct step){rest.first, end}, (struct step){end, rest.end});
  }
  return NULL;
}

/* Puts a jump in place of the step's first instruction that has a reference: those before it only
 * load registers. `*at` is an instruction no later than that one, and moves to the step's end. */
static bool skip_statement(struct plan *plan, struct step step, uint64_t *at) {
  const struct definition *function = step.first->from;
  uint8_t *code = graph_edit_content(plan->graph, function->block);
  uint64_t end = step.end[-1].instruction_end;
  if (!code)
    return false;
  struct instruction instruction;
  while (*at < end &&
         plan->processor->decode((struct bytes){code + *at, end - *at}, &instruction) &&
         *at + instruction.length <= step.first->offset)
    *at += instruction.length;
  if (*at >= end || *at > step.first->offset || !plan->processor->write_skip(code + *at, end - *at))
    return graph_fail_at(plan->graph, GRAFT_ERROR_UNSUPPORTED, function->block, *at,
                         "cannot skip this initialiser, which has run before");
  edge_at(plan->graph, step.first->edge)->kind = GRAFT_EDGE_KEEP_ALIVE;
  *at = end;
  return true;
}

static bool disable(struct plan *plan, const struct definition *function) {
  struct bytes patch = plan->processor->return_code;
  uint8_t *code = graph_edit_content(plan->graph, function->block);
  if (!code || function->size.most < patch.size)
    return code != NULL;
  memcpy(code + function->offset, patch.data, patch.size);
  struct step all = whole(plan, function);
  for (; all.first < all.end && all.first->offset < function->offset + patch.size; all.first++)
    edge_at(plan->graph, all.first->edge)->kind = GRAFT_EDGE_KEEP_ALIVE;
  return true;
}

static bool select_statements(struct plan *plan, const struct definition *function) {
  struct step rest = whole(plan, function);
  uint64_t at = function->offset;
  const struct definition *added = NULL;
  bool must_run = false;
  bool runs_any = false;
  for (const struct reference *end; (end = end_of_statement(plan, rest)); rest.first = end) {
    struct step statement = {rest.first, end};
    struct verdict verdict = {0};
    weigh(plan, statement, &verdict);
    if (!judge(plan, function->update, verdict, &must_run) ||
        (!must_run && !skip_statement(plan, statement, &at)))
      return false;
    added = verdict.added ? verdict.added : added;
    runs_any |= must_run;
  }
  /* What is left handles exceptions, or is a statement with no end in sight. */
  struct verdict verdict = {0};
  weigh(plan, rest, &verdict);
  if (!judge(plan, function->update, verdict, &must_run))
    return false;
  if (verdict.constructed && added)
    return fail_mixed(plan, added);
  return runs_any || must_run || disable(plan, function);
}

/* ---- Functions ---- */

static bool select_function(struct plan *plan, const struct definition *function) {
  if (function->update->is_from_gcc && !function->update->is_optimised &&
      plan->processor->write_skip)
    return select_statements(plan, function);
  struct verdict verdict = {0};
  bool must_run = false;
  weigh(plan, whole(plan, function), &verdict);
  return judge(plan, function->update, verdict, &must_run) && (must_run || disable(plan, function));
}

/* An entry either does the work, or calls the functions that do. */
static bool select_entry(struct plan *plan, const struct definition *entry) {
  struct step all = whole(plan, entry);
  bool only_calls = true;
  for (const struct reference *reference = all.first; reference < all.end; reference++)
    only_calls &=
        is_call_to_initialiser(reference) || refers_to(plan, reference, "__stack_chk_fail");
  if (only_calls) {
    for (const struct reference *call = all.first; call < all.end; call++)
      if (is_call_to_initialiser(call) && !select_function(plan, call->to))
        return false;
    return true;
  }
  struct verdict verdict = {0};
  bool must_run = false;
  weigh(plan, all, &verdict);
  for (const struct reference *call = all.first; call < all.end; call++)
    if (is_call_to_initialiser(call))
      weigh(plan, whole(plan, call->to), &verdict);
  return judge(plan, entry->update, verdict, &must_run) && (must_run || disable(plan, entry));
}

static bool select_table_entry(struct plan *plan, const struct reference *reference) {
  graft_graph *graph = plan->graph;
  const struct definition *function = reference->to;
  if (function && is_generated_initialiser(function->name))
    return select_entry(plan, function);
  bool is_new = function && function->status == STATUS_NEW;
  if (is_new || update_of_block(plan, reference->edge.block)->is_new) {
    plan->has_initialisers_to_run = true;
    return true;
  }
  uint8_t *table = graph_edit_content(graph, reference->edge.block);
  struct edge *edge = edge_at(graph, reference->edge);
  if (table)
    memset(table + edge->offset, 0, graph->arch->edge_kinds[edge->kind].width);
  edge->kind = GRAFT_EDGE_KEEP_ALIVE;
  return table != NULL;
}

/* Each thread initialises all of a file's thread-locals at once, and notes that in one guard. */
static bool check_thread_initialiser(struct plan *plan, const struct reference *reference,
                                     const bool *has_kept_guard) {
  const struct definition *variable = variable_of(reference);
  if (!variable || variable->status != STATUS_NEW ||
      (variable->flags & (GRAFT_SYMBOL_THREAD_LOCAL | GRAFT_SYMBOL_WEAK)) !=
          GRAFT_SYMBOL_THREAD_LOCAL ||
      !has_kept_guard[variable->update->object] || after_prefix(variable->name, "_ZZ") ||
      !(is_generated_initialiser(reference->from->name) ||
        after_prefix(reference->from->name, "__tls_init") ||
        after_prefix(reference->from->name, "_ZTH")))
    return true;
  graph_fail_in(plan->graph, GRAFT_ERROR_INCOMPATIBLE, variable->update->object,
                "cannot initialise the new thread-local '%s' in threads that have initialised the "
                "file's others",
                variable->name);
  return error_hint(&plan->graph->error, "make it a function's static thread_local");
}

bool select_initialisers(struct plan *plan) {
  graft_graph *graph = plan->graph;
  bool *has_kept_guard = arena_array(graph->arena, graph->objects.count + (size_t)1, 1, 0);
  if (!has_kept_guard)
    return false;
  VECTOR_FOR_EACH (definition, &plan->definitions)
    if (definition->status == STATUS_KEPT && strcmp(definition->name, "__tls_guard") == 0)
      has_kept_guard[definition->update->object] = true;
  VECTOR_FOR_EACH (reference, &plan->references) {
    graft_section section = graph->blocks.items[reference->edge.block].section;
    bool is_in_table = section == SECTION_PREINIT_ARRAY || section == SECTION_INIT_ARRAY ||
                       section == SECTION_FINI_ARRAY;
    if (is_in_table ? !select_table_entry(plan, reference)
                    : reference->from && !check_thread_initialiser(plan, reference, has_kept_guard))
      return false;
  }
  /* Fragments of .init and .fini have no names to go by. */
  for (graft_block i = 0; i < plan->block_count; i++) {
    struct block *block = &graph->blocks.items[i];
    const struct unit_update *update = update_of_block(plan, i);
    if (block->section <= SECTION_FINI && update && !update->is_new) {
      block->flags = (block->flags & ~BLOCK_RETAINED) | BLOCK_DISCARDABLE;
      graph->has_discardable_blocks = true;
    }
  }
  return true;
}
