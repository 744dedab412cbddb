/* Pairing old with new where names do not settle it.
 *
 * The statics of a unit that share a stem (see numbering.h) are a *family*, and so are the symbols
 * that do the same job for different lambdas of one function. Weak globals form families across all
 * units. The head of a family is a record with the key "UNIT *STEM", which lists the members.
 *
 * Members are first divided by the scope that they are declared in. Within one scope, an old and a
 * new member are paired if they share a clue that no other has (see evidence.h). Order is never a
 * reason to pair two members, only a reason not to. If a member that holds state is left in doubt,
 * the reload is refused. All of it is done by sorting, so large families take n log n time. */
#include "base/sort.h"
#include "feature/reload/plan.h"

#include <inttypes.h>

struct candidate {
  const struct evidence *evidence;
  struct record *record;         /* if it is old */
  struct definition *definition; /* if it is new */
  struct candidate *partner;
  uint64_t key;  /* what they are being sorted by */
  uint32_t rank; /* by order, among the old or the new of its scope */
  bool is_in_doubt;
  bool is_settled; /* no weaker clue can cast doubt on its pairing */
};

/* The old and new members of a family, or of one scope within it. */
struct group {
  struct candidate **members;
  uint32_t count, old_count, new_count;
  bool has_dwarf; /* all of them do, and so on */
  bool has_scopes;
  bool has_lines;
  bool may_be_pieces; /* any of them may be, and DWARF does not say */
  bool are_variables;
  bool are_lambdas; /* as opposed to local classes, which have names */
};

static int compare_keys(const void *left, const void *right) {
  const struct candidate *a = *(const struct candidate *const *)left;
  const struct candidate *b = *(const struct candidate *const *)right;
  if (a->key != b->key)
    return a->key < b->key ? -1 : 1;
  if (!a->record != !b->record)
    return a->record ? -1 : 1;
  if (a->evidence->order != b->evidence->order)
    return a->evidence->order < b->evidence->order ? -1 : 1;
  return (a > b) - (a < b);
}

/* Sorts by key; then the old before the new, and each by order. */
static void sort_group(const struct group *group) {
  sort_items((void *)group->members, group->count, sizeof *group->members, compare_keys);
}

/* How many members from `first` on have its key. */
static uint32_t run_length(const struct group *group, uint32_t first) {
  uint32_t end = first;
  while (end < group->count && group->members[end]->key == group->members[first]->key)
    end++;
  return end - first;
}

static void pair(struct candidate *old, struct candidate *new) {
  old->partner = new;
  new->partner = old;
}

/* ---- One scope ---- */

static bool has_same_place(const struct group *group, const struct candidate *old,
                           const struct candidate *new) {
  return old->rank == new->rank && group->old_count == group->new_count;
}

/* Whether the clue, which only these two have, is enough to pair them. */
static bool is_convincing(const struct group *group, enum clue clue, const struct candidate *old,
                          const struct candidate *new) {
  if (group->has_dwarf && group->has_scopes && clue != CLUE_VICINITY)
    return true;
  /* Otherwise it can only confirm that the numbers have not changed. A lambda may be appended. */
  if (clue == CLUE_CONTENT && !group->are_variables)
    return old->rank == new->rank;
  return has_same_place(group, old, new);
}

static void weigh_clue(const struct group *group, enum clue clue, struct candidate *old,
                       struct candidate *new) {
  if (old->partner == new || old->is_settled || new->is_settled)
    return;
  if (old->partner || new->partner) {
    /* A vicinity may reach into other statements, so it cannot contradict a line. */
    if (clue != CLUE_VICINITY || !group->has_lines)
      old->is_in_doubt = new->is_in_doubt = true;
  } else if (is_convincing(group, clue, old, new)) {
    pair(old, new);
    old->is_settled = new->is_settled =
        clue == CLUE_VARIABLE || (clue == CLUE_LINE && has_same_place(group, old, new));
  } else if (clue != CLUE_VICINITY || !group->has_lines) {
    old->is_in_doubt = new->is_in_doubt = true;
  }
}

static void pair_by_clue(const struct group *group, enum clue clue) {
  for (uint32_t i = 0; i < group->count; i++)
    group->members[i]->key = group->members[i]->evidence->clues[clue];
  sort_group(group);
  for (uint32_t i = 0, length; i < group->count; i += length) {
    struct candidate **run = group->members + i;
    length = run_length(group, i);
    if (length == 2 && run[0]->key && run[0]->record && run[1]->definition)
      weigh_clue(group, clue, run[0], run[1]);
  }
}

static bool share(const struct candidate *old, const struct candidate *new, enum clue clue) {
  return old->evidence->clues[clue] && old->evidence->clues[clue] == new->evidence->clues[clue];
}

/* Whether two members in the same place are the same, when no clue singles them out. */
static bool is_unchanged_place(const struct group *group, const struct candidate *old,
                               const struct candidate *new, bool is_last_pair) {
  if (share(old, new, CLUE_USERS))
    return true;
  if (group->may_be_pieces)
    return false;
  if (share(old, new, CLUE_CONTENT) &&
      (share(old, new, CLUE_LINE) || share(old, new, CLUE_VICINITY)))
    return true;
  /* Had statics traded places, their lines would have shown it. */
  if (group->are_variables && group->has_lines && share(old, new, CLUE_OUTLINE))
    return true;
  if (group->count == 2 && share(old, new, CLUE_OUTLINE))
    return true;
  return is_last_pair && (share(old, new, CLUE_LINE) || share(old, new, CLUE_CONTENT) ||
                          share(old, new, CLUE_VICINITY));
}

/* The members must be in order. */
static void pair_unchanged_places(const struct group *group) {
  uint32_t unpaired = 0;
  if (group->old_count != group->new_count)
    return;
  for (uint32_t i = 0; i < group->old_count; i++) {
    const struct candidate *old = group->members[i];
    if (old->partner && old->partner->rank != old->rank)
      return;
    unpaired += !old->partner;
  }
  for (uint32_t i = 0; i < group->old_count; i++) {
    struct candidate *old = group->members[i];
    struct candidate *new = group->members[group->old_count + i];
    if (!old->partner && is_unchanged_place(group, old, new, unpaired == 1))
      pair(old, new);
  }
}

static void sort_by_order(const struct group *group) {
  for (uint32_t i = 0; i < group->count; i++)
    group->members[i]->key = 0;
  sort_group(group);
}

/* An old member without a partner was removed, unless a new one without a partner may be it. */
static void doubt_leftovers(const struct group *group) {
  bool has_new = false;
  for (uint32_t i = 0; i < group->count; i++)
    has_new |= group->members[i]->definition && !group->members[i]->partner;
  for (uint32_t i = 0; i < group->count; i++)
    group->members[i]->is_in_doubt |= has_new && !group->members[i]->partner;
}

static void match_scope(struct group group) {
  group.old_count = 0;
  group.has_lines = true;
  for (uint32_t i = 0; i < group.count; i++) {
    struct candidate *member = group.members[i];
    group.old_count += member->record != NULL;
    member->rank = member->record ? i : i - group.old_count;
    group.has_lines &= member->evidence->clues[CLUE_LINE] != 0;
  }
  group.new_count = group.count - group.old_count;
  if (!group.old_count || !group.new_count)
    return;
  if (group.count == 2 && !group.are_lambdas && !group.may_be_pieces) {
    pair(group.members[0], group.members[1]);
    return;
  }
  /* Statics that were inlined into the same functions can trade places and leave the code as it
   * was, and so can the fields of a struct. Only their initial values tell the first apart. */
  for (enum clue clue = 0; clue < CLUE_USERS && !group.may_be_pieces; clue++) {
    if (group.has_scopes ? group.has_lines || clue != CLUE_LINE : clue == CLUE_CONTENT)
      pair_by_clue(&group, clue);
  }
  sort_by_order(&group);
  if (group.has_scopes)
    pair_unchanged_places(&group);
  doubt_leftovers(&group);
  /* Without DWARF, nothing confirms which static of a function came or went. */
  for (uint32_t i = 0; group.are_variables && !group.has_dwarf && i < group.count; i++)
    group.members[i]->is_in_doubt |= group.old_count != group.new_count;
}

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
    pair(old, new);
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
  if (!family->has_dwarf)
    return hint_debug_info(plan, member->update);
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
  pair(old, new);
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
    scope.count = run_length(family, i);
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
