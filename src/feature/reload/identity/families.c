/* Pairing old with new where names do not settle it.
 *
 * The statics of a unit that share a stem (see numbering.h) are a *family*, and so are the symbols
 * that do the same job for different lambdas of one function. Weak globals form families across all
 * units. The head of a family is a record with the key "UNIT *STEM", which lists the members.
 *
 * Members are divided by the scope that they are declared in, and pairing.c matches those of each
 * scope. If a member that holds state is left in doubt, the reload is refused. */
#include "base/sort.h"
#include "feature/reload/identity/pairing.h"

#include <inttypes.h>

/* ---- One family ---- */

static bool includes(const struct users *all, const struct users *some) {
  if (!some->count || all->count > COUNT_OF(all->hashes) || some->count > all->count)
    return false;
  for (uint32_t i = 0; i < some->count; i++) {
    bool is_found = false;
    for (uint32_t j = 0; j < all->count; j++)
      is_found |= all->hashes[j] == some->hashes[i];
    if (!is_found)
      return false;
  }
  return true;
}

/* Without scopes, members were divided by their users, which inlining changes. */
static void match_across_scopes(const struct group *family) {
  struct candidate *old = family->members[0];
  struct candidate *new = family->members[family->count - 1];
  if (family->count == 2 && old->record && new->definition && !old->partner &&
      (includes(&old->evidence->users, &new->evidence->users) ||
       includes(&new->evidence->users, &old->evidence->users)))
    pair_candidates(old, new);
  doubt_leftovers(family);
}

/* A variable cannot go on if the optimiser now keeps it in another form. */
static bool has_changed_form(const struct group *family) {
  bool is_left[2][2] = {0}; /* by whether it is new, and whether it is a piece */
  for (uint32_t i = 0; i < family->count; i++) {
    const struct candidate *member = family->members[i];
    const struct evidence *evidence = member->evidence;
    if (!member->partner)
      is_left[!member->record][evidence->piece != 0] = true;
    else if (evidence->encoding != member->partner->evidence->encoding &&
             (family->has_dwarf || !evidence->may_be_piece))
      return true;
  }
  return (is_left[0][0] && is_left[1][1]) || (is_left[0][1] && is_left[1][0]);
}

static bool refuse_form(struct plan *plan, const struct definition *variable) {
  REFUSE(plan, variable,
         "the optimiser has split or encoded '%s' in another way than in the running code",
         variable->numbering.stem);
  return error_hint(&plan->graph->error, "compile %s with -O0, and restart the program",
                    variable->update->name);
}

/* Of all that belongs to a lambda, its call operator has the name that says most. */
static const char *name_for_lambda(const struct plan *plan, const struct definition *member) {
  VECTOR_FOR_EACH (other, &plan->definitions)
    if (other->numbering.is_call_operator &&
        identity_of_lambda(other) == identity_of_lambda(member))
      return other->name;
  return member->name;
}

static bool refuse_in_doubt(struct plan *plan, const struct group *family,
                            const struct definition *member) {
  graft_error **error = &plan->graph->error;
  if (family->may_be_pieces) {
    plan->unclear_piece = member;
    return true;
  }
  if (family->are_variables)
    REFUSE(plan, member, "cannot tell which of the statics named '%s' is which",
           member->numbering.stem);
  else
    REFUSE(plan, member,
           "cannot tell which of the old %s is now '%s', and the program may hold one",
           family->are_lambdas ? "lambdas" : "local classes", name_for_lambda(plan, member));
  if (!family->has_dwarf) {
    hint_debug_info(plan, member->update);
    return member->update->is_optimised && error_append(error, "; -O0 tells graft more still");
  }
  error_hint(error, family->are_variables ? "give each a name of its own"
                                          : "add or move it in one reload and edit it in the next");
  if (member->update->is_optimised)
    error_append(error, ", or compile with -O0");
  return error_append(error, "; or restart the program");
}

/* This waits for the other checks, whose remedies need no restart. */
bool check_pieces(struct plan *plan) {
  const struct definition *piece = plan->unclear_piece;
  if (!piece)
    return true;
  REFUSE(plan, piece, "cannot tell which parts of '%s' the optimiser has kept",
         piece->numbering.stem);
  if (piece->update->has_dwarf)
    return error_hint(&plan->graph->error, "restart the program, with -O0 for %s",
                      piece->update->name);
  return hint_debug_info(plan, piece->update);
}

static bool check_doubts(struct plan *plan, const struct group *family) {
  const struct definition *blamed = NULL;
  bool is_state_in_doubt = false;
  for (uint32_t i = 0; i < family->count; i++) {
    struct candidate *member = family->members[i];
    bool is_in_doubt = member->is_in_doubt || (member->partner && member->partner->is_in_doubt);
    if (member->definition && (is_in_doubt || !blamed))
      blamed = member->definition;
    is_state_in_doubt |= is_in_doubt && member->record && member->evidence->is_state;
    member->is_settled = member->partner && !is_in_doubt;
  }
  if (blamed && is_state_in_doubt)
    return refuse_in_doubt(plan, family, blamed);
  return !blamed || !has_changed_form(family) || refuse_form(plan, blamed);
}

/* If a struct's fields move, none of its pieces may find a partner to be compared with. */
static void note_old_pieces(const struct group *family) {
  const struct record *old_piece = NULL;
  for (uint32_t i = 0; i < family->count; i++)
    if (family->members[i]->record && family->members[i]->evidence->piece)
      old_piece = family->members[i]->record;
  for (uint32_t i = 0; i < family->count; i++)
    if (family->members[i]->definition && family->members[i]->evidence->piece)
      family->members[i]->definition->old_piece = old_piece;
}

/* Most families are one static, which stays where it was. The new member comes first. */
static bool pair_if_alone(const struct group *family) {
  struct candidate *new = family->members[0];
  struct candidate *old = family->members[family->count - 1];
  const struct evidence *a = old->evidence;
  const struct evidence *b = new->evidence;
  if (family->count != 2 || !old->record || family->are_lambdas || a->may_be_piece ||
      b->may_be_piece || a->encoding || b->encoding || a->scope != b->scope ||
      (!a->scope && a->users_hash != b->users_hash))
    return false;
  pair_candidates(old, new);
  old->is_settled = new->is_settled = true;
  return true;
}

static bool pair_family(struct plan *plan, struct group *family) {
  if (pair_if_alone(family))
    return true;
  bool may_be_pieces = false;
  family->has_dwarf = family->has_scopes = true;
  for (uint32_t i = 0; i < family->count; i++) {
    const struct evidence *evidence = family->members[i]->evidence;
    family->has_dwarf &= evidence->has_dwarf;
    family->has_scopes &= evidence->scope != 0;
    may_be_pieces |= evidence->may_be_piece;
  }
  family->may_be_pieces = may_be_pieces && !family->has_dwarf;
  for (uint32_t i = 0; i < family->count; i++) {
    const struct evidence *evidence = family->members[i]->evidence;
    family->members[i]->key = (family->has_scopes ? evidence->scope : evidence->users_hash) +
                              (family->has_dwarf ? evidence->piece : 0);
  }
  sort_group(family);
  for (uint32_t i = 0; i < family->count;) {
    struct group scope = *family;
    scope.members += i;
    scope.count = count_equal_keys(family, i);
    i += scope.count;
    match_scope(scope);
  }
  if (!family->has_scopes) {
    sort_by_order(family);
    match_across_scopes(family);
  }
  note_old_pieces(family);
  return check_doubts(plan, family);
}

/* ---- Records ---- */

/* A global keeps its name as its key if that is free, for the sake of lookups and later archives.
 */
static struct record *new_member(struct plan *plan, const struct definition *definition) {
  struct program *program = plan->program;
  const char *key = definition->name;
  if (!(definition->flags & GRAFT_SYMBOL_GLOBAL) || program_find_record(program, name_of(key)))
    key = arena_format(plan->graph->arena, "#%" PRIu64, ++program->unique_count);
  struct record *record = key ? plan_record(plan, name_of(key)) : NULL;
  if (record)
    record->evidence =
        heap_alloc_zeroed(program_heap(program), sizeof *record->evidence, &plan->graph->error);
  return record && record->evidence ? record : NULL;
}

/* Those that lost their partners drop out, unless a unit that stays still has them. */
static bool assign_records(struct plan *plan, const struct group *family, struct record *head) {
  struct arena *arena = plan->graph->arena;
  struct family_update update = {
      head, .members = (struct record **)arena_array(arena, family->count, sizeof(void *), 0)};
  for (uint32_t i = 0; update.members && i < family->count; i++) {
    const struct candidate *member = family->members[i];
    struct definition *definition = member->definition;
    struct record *record = member->record;
    if (record &&
        (member->is_settled || (is_being_replaced(plan, record) && !has_importer(record))))
      continue;
    if (definition) {
      record = member->is_settled ? member->partner->record : new_member(plan, definition);
      if (!assign_record(plan, definition, record))
        return false;
      if (member->is_settled)
        inherit_identity(definition, record->evidence->identity);
    }
    update.members[update.count++] = record;
  }
  return update.members && VECTOR_PUSH(arena, &plan->families, update);
}

static uint32_t unit_of(const struct definition *member) {
  return member->flags & GRAFT_SYMBOL_GLOBAL ? GRAFT_NONE : member->update->unit->number;
}

/* To GCC, `count` is a file's static and `count.0` a function's. */
static bool is_gcc_local(const struct definition *member) {
  return member->numbering.suffix && !member->update->is_from_clang;
}

static bool match_family(struct plan *plan, struct definition **members, uint32_t count) {
  struct arena *arena = plan->graph->arena;
  const struct definition *first = members[0];
  struct name key =
      unit_key(plan, unit_of(first), is_gcc_local(first) ? ".*" : "*", first->numbering.stem);
  struct record *head = key.text ? plan_record(plan, key) : NULL;
  if (!head)
    return false;
  struct group family = {.count = count, .are_variables = !first->lambda};
  family.are_lambdas = !family.are_variables && first->numbering.unnamed_types;
  for (const struct record *old = head->next_in_family; old; old = old->next_in_family)
    family.count += !old->is_removed;
  struct candidate *candidates = arena_array(arena, family.count, sizeof *candidates, 0);
  family.members = (struct candidate **)arena_array(arena, family.count, sizeof *family.members, 0);
  if (!candidates || !family.members)
    return false;
  for (uint32_t i = 0; i < count; i++) {
    members[i]->evidence->stem = strchr(head->text, '*') + 1;
    candidates[i] = (struct candidate){members[i]->evidence, .definition = members[i]};
  }
  for (struct record *old = head->next_in_family; old; old = old->next_in_family)
    if (!old->is_removed)
      candidates[count++] = (struct candidate){old->evidence, .record = old};
  for (uint32_t i = 0; i < family.count; i++)
    family.members[i] = &candidates[i];
  return (!head->next_in_family || pair_family(plan, &family)) &&
         assign_records(plan, &family, head);
}

/* Outer lambdas are matched before inner ones, and all before the statics that they declare. */
static unsigned round_of(const struct definition *member) {
  return member->lambda ? member->numbering.unnamed_types : UINT8_MAX + 1;
}

static int compare_families(const struct definition *a, const struct definition *b) {
  uint64_t left[] = {round_of(a), unit_of(a), a->stem_hash, is_gcc_local(a)};
  uint64_t right[] = {round_of(b), unit_of(b), b->stem_hash, is_gcc_local(b)};
  for (size_t i = 0; i < COUNT_OF(left); i++)
    if (left[i] != right[i])
      return left[i] < right[i] ? -1 : 1;
  return 0;
}

static int compare_members(const void *left, const void *right) {
  const struct definition *a = *(const struct definition *const *)left;
  const struct definition *b = *(const struct definition *const *)right;
  int order = compare_families(a, b);
  return order ? order : (a > b) - (a < b);
}

bool match_families(struct plan *plan, struct definition **members, uint32_t count) {
  struct evidence *evidence =
      arena_array(plan->graph->arena, count + (size_t)1, sizeof *evidence, 0);
  if (!evidence || !group_lambdas(plan))
    return false;
  sort_items((void *)members, count, sizeof *members, compare_members);
  for (uint32_t i = 0; i < count; i++)
    members[i]->evidence = &evidence[i];
  for (uint32_t first = 0, end = 0, round_end = 0; first < count; first = end) {
    if (first == round_end) {
      while (round_end < count && round_of(members[round_end]) == round_of(members[first]))
        round_end++;
      gather_evidence(plan, members + first, round_end - first);
    }
    while (end < count && compare_families(members[first], members[end]) == 0)
      end++;
    if (!match_family(plan, members + first, end - first))
      return false;
  }
  return true;
}
