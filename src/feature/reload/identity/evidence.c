/* Gathering what is known of the definitions that their names do not identify.
 *
 * One lambda makes many symbols: its call operator, and every template that is instantiated on it.
 * Most of them are the same for any lambda, so they share the evidence of the whole group. The
 * methods of a local class are grouped in the same way, and count as a lambda here. */
#include "feature/reload/plan.h"

struct lambda {
  struct lambda *parent; /* in a union-find forest; the root has the rest */
  uint64_t identity;
  uint64_t content, variable;
  const struct reference *creation; /* the first from outside the group */
  bool is_state;
};

static struct lambda *root_of(struct lambda *lambda) {
  while (lambda->parent != lambda)
    lambda = lambda->parent = lambda->parent->parent;
  return lambda;
}

/* ---- Grouping ---- */

static bool is_numbered_code(const struct definition *definition) {
  return (definition->numbering.unnamed_types || definition->numbering.is_local) &&
         (definition->kind == KIND_FUNCTION || after_prefix(definition->name, "_ZT"));
}

/* What a lambda's own body calls may be another lambda with the same number, from another scope. */
static bool are_of_one_lambda(const struct definition *holder, const struct definition *target) {
  return holder->lambda && !holder->numbering.is_call_operator &&
         holder->numbering.numbers == target->numbering.numbers &&
         holder->numbering.unnamed_types == target->numbering.unnamed_types;
}

/* Optimised, std::function's invoker and manager no longer refer to anything in common. */
static bool join_class_members(struct plan *plan) {
  struct name_table prefixes = {0};
  VECTOR(struct lambda *) firsts = {0};
  struct arena *arena = plan->graph->arena;
  VECTOR_FOR_EACH (definition, &plan->definitions) {
    struct numbering *numbering = &definition->numbering;
    if (!definition->lambda || !numbering->unnamed_types)
      continue;
    if (!(definition->flags & GRAFT_SYMBOL_GLOBAL))
      numbering->prefix += definition->update->unit->number;
    uint32_t index = names_enter(
        &prefixes, arena, name_sized((const char *)&numbering->prefix, sizeof numbering->prefix));
    if (index == GRAFT_NONE ||
        (index == firsts.count && !VECTOR_PUSH(arena, &firsts, definition->lambda)))
      return false;
    root_of(definition->lambda)->parent = root_of(firsts.items[index]);
  }
  return true;
}

/* A static of a lambda, of a local class's method, or of a template instantiated on either. */
static bool is_lambda_static(const struct definition *variable) {
  const char *name = variable->guarded ? variable->guarded->name : variable->name;
  return variable->kind == KIND_VARIABLE &&
         (variable->numbering.unnamed_types || after_prefix(name, "_ZZZ"));
}

static void note_use(const struct plan *plan, const struct reference *reference) {
  struct definition *holder = reference->holder;
  struct definition *target = reference->to;
  if (holder->lambda && is_lambda_static(target))
    root_of(holder->lambda)->is_state = true;
  if (!target->lambda)
    return;
  struct lambda *lambda = root_of(target->lambda);
  lambda->is_state |=
      target->kind == KIND_FUNCTION && !is_branch(reference) && !is_about_the_code(plan, reference);
  if (!lambda->creation && (!holder->lambda || root_of(holder->lambda) != lambda))
    lambda->creation = reference;
}

bool group_lambdas(struct plan *plan) {
  VECTOR_FOR_EACH (definition, &plan->definitions) {
    if (!is_numbered_code(definition))
      continue;
    struct lambda *lambda = definition->lambda = arena_alloc(plan->graph->arena, sizeof *lambda);
    if (!lambda)
      return false;
    *lambda = (struct lambda){lambda, .identity = hash_mix(0, ++plan->program->unique_count)};
    const struct definition *first = first_alias(plan, definition);
    if (first && first->lambda && first->numbering.numbers == definition->numbering.numbers)
      lambda->parent = first->lambda;
  }
  VECTOR_FOR_EACH (reference, &plan->references)
    if (reference->holder && reference->to && reference->to->lambda &&
        are_of_one_lambda(reference->holder, reference->to))
      root_of(reference->to->lambda)->parent = root_of(reference->holder->lambda);
  if (!join_class_members(plan))
    return false;
  VECTOR_FOR_EACH (reference, &plan->references)
    if (reference->holder && reference->to)
      note_use(plan, reference);
  VECTOR_FOR_EACH (definition, &plan->definitions) {
    if (!definition->lambda)
      continue;
    struct lambda *lambda = root_of(definition->lambda);
    if (definition->kind == KIND_FUNCTION)
      lambda->content += hash_mix(definition->stem_hash, definition->fingerprint);
    if (definition->lambda_variable)
      lambda->variable = definition->lambda_variable;
  }
  return true;
}

void inherit_identity(struct definition *definition, uint64_t identity) {
  if (definition->lambda)
    root_of(definition->lambda)->identity = identity;
}

uint64_t identity_of_lambda(const struct definition *definition) {
  return definition->lambda ? root_of(definition->lambda)->identity : 0;
}

/* ---- Evidence ---- */

/* A clone, such as f.isra.0, counts as f. */
static uint64_t identity_of(const struct definition *user) {
  if (user->lambda)
    return root_of(user->lambda)->identity;
  return user->kind == KIND_FUNCTION ? hash_bytes(0, user->name, strcspn(user->name, "."))
                                     : user->stem_hash;
}

/* Sums, so that the order of the uses does not matter. */
static void add_use(struct evidence *evidence, const struct reference *use, uint64_t user) {
  const struct definition *holder = use->holder;
  if (!holder->fingerprint) /* it has not been looked at */
    return;
  if (use->line_clue)
    evidence->clues[CLUE_LINE] += hash_mix(user, use->line_clue);
  evidence->clues[CLUE_VICINITY] += hash_mix(user, use->vicinity_clue);
  evidence->clues[CLUE_USERS] += hash_mix(holder->fingerprint, use->offset - holder->offset);
  evidence->clues[CLUE_OUTLINE] += hash_mix(user, holder->outline);
}

static void describe_lambda(const struct definition *member, struct evidence *evidence) {
  const struct lambda *lambda = root_of(member->lambda);
  const struct definition *creator = lambda->creation ? lambda->creation->holder : NULL;
  evidence->scope = 1; /* the stem has it */
  evidence->is_state = lambda->is_state;
  evidence->clues[CLUE_VARIABLE] = lambda->variable;
  evidence->clues[CLUE_CONTENT] = lambda->content;
  /* Only a creator with fewer lambdas in its name has been matched by now. */
  if (creator)
    add_use(evidence, lambda->creation,
            creator->numbering.unnamed_types &&
                    creator->numbering.unnamed_types < member->numbering.unnamed_types
                ? identity_of(creator)
                : creator->stem_hash);
}

static void add_user(struct evidence *evidence, uint64_t user) {
  struct users *users = &evidence->users;
  for (uint32_t i = 0; i < min_u64(users->count, COUNT_OF(users->hashes)); i++)
    if (users->hashes[i] == (uint32_t)user)
      return;
  if (user == evidence->last_user) /* which the list may have had no room for */
    return;
  if (users->count < COUNT_OF(users->hashes))
    users->hashes[users->count] = (uint32_t)user;
  users->count++;
  evidence->users_hash += user;
  evidence->last_user = user;
}

static bool is_compound_literal(const struct definition *variable) {
  return after_prefix(variable->name, "__compound_literal") ||
         after_prefix(variable->name, ".compoundliteral");
}

/* Zero if it is unknown. */
static uint64_t scope_of(const struct definition *variable) {
  const struct evidence *evidence = variable->evidence;
  uint64_t only_user = evidence->users.count == 1 ? evidence->users_hash : 0;
  bool name_has_scope = !variable->numbering.suffix || variable->update->is_from_clang ||
                        after_prefix(variable->name, "_Z");
  if (is_compound_literal(variable))
    return only_user;
  if (name_has_scope && !is_lambda_static(variable))
    return 1;
  if (variable->scope && !name_has_scope)
    return variable->scope;
  /* Unless it has been inlined, the function that uses a static is the one that declares it. */
  return variable->update->is_optimised ? 0 : only_user;
}

static void describe_variable(struct definition *variable) {
  struct evidence *evidence = variable->evidence;
  const struct unit_update *update = variable->update;
  evidence->scope = scope_of(variable);
  evidence->is_state = variable->kind == KIND_VARIABLE;
  evidence->piece = variable->piece;
  evidence->encoding = variable->encoding;
  evidence->clues[CLUE_CONTENT] = hash_mix(variable->fingerprint, variable->size.least);
  evidence->may_be_piece = update->is_from_clang && update->is_optimised &&
                           variable->numbering.suffix && !is_compound_literal(variable);
  if (evidence->may_be_piece && !variable->declared_as) /* the DWARF does not mention it */
    evidence->has_dwarf = false;
}

static void gather_uses(const struct plan *plan) {
  VECTOR_FOR_EACH (reference, &plan->references) {
    const struct definition *variable = reference->to;
    if (!reference->holder || !variable || variable->lambda || !variable->evidence)
      continue;
    uint64_t user = identity_of(reference->holder);
    add_use(variable->evidence, reference, user);
    /* What points to a compound literal says whose it is. A static may be pointed to by anything.
     */
    if (reference->from || is_compound_literal(variable))
      add_user(variable->evidence, user);
  }
}

void gather_evidence(struct plan *plan, struct definition **members, uint32_t count) {
  bool are_variables = !members[0]->lambda;
  if (are_variables)
    gather_uses(plan);
  for (uint32_t i = 0; i < count; i++) {
    struct definition *member = members[i];
    member->evidence->has_dwarf = member->update->has_dwarf;
    member->evidence->order = member->numbering.numbers << 24 ^ member->numbering.suffix;
    if (are_variables)
      describe_variable(member);
    else
      describe_lambda(member, member->evidence);
  }
  /* A guard goes where its variable does. */
  for (uint32_t i = 0; i < count; i++)
    if (members[i]->guarded && members[i]->guarded->evidence)
      *members[i]->evidence = *members[i]->guarded->evidence;
}
