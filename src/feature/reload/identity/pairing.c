/* Pairing the old and new members of a family that are declared in one scope.
 *
 * Two are paired if they share a clue that no other has (see evidence.h). Order is never a reason
 * to pair two members, only a reason not to. All of it is done by sorting, so large families take
 * n log n time. */
#include "feature/reload/identity/pairing.h"

#include "base/sort.h"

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

void sort_group(const struct group *group) {
  sort_items((void *)group->members, group->count, sizeof *group->members, compare_keys);
}

uint32_t count_equal_keys(const struct group *group, uint32_t first) {
  uint32_t end = first;
  while (end < group->count && group->members[end]->key == group->members[first]->key)
    end++;
  return end - first;
}

void pair_candidates(struct candidate *old, struct candidate *new) {
  old->partner = new;
  new->partner = old;
}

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
    pair_candidates(old, new);
    old->is_settled = new->is_settled =
        clue == CLUE_VARIABLE || (clue == CLUE_LINE && has_same_place(group, old, new));
  } else if (clue != CLUE_VICINITY || !group->has_lines) {
    old->is_in_doubt = new->is_in_doubt = true;
  }
}

/* A lambda's line is the fuller account of where it goes, so if that has changed its vicinity
 * proves nothing. */
static bool has_vicinity(const struct group *group) {
  return group->are_variables || !group->has_lines;
}

static void pair_by_clue(const struct group *group, enum clue clue) {
  for (uint32_t i = 0; i < group->count; i++)
    group->members[i]->key = group->members[i]->evidence->clues[clue];
  sort_group(group);
  for (uint32_t i = 0, length; i < group->count; i += length) {
    struct candidate **run = group->members + i;
    length = count_equal_keys(group, i);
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
  /* Only numbers have changed in the function that makes its one lambda. */
  if (group->count == 2 && share(old, new, CLUE_OUTLINE))
    return true;
  return is_last_pair && (share(old, new, CLUE_LINE) || share(old, new, CLUE_CONTENT) ||
                          (has_vicinity(group) && share(old, new, CLUE_VICINITY)));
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
      pair_candidates(old, new);
  }
}

void sort_by_order(const struct group *group) {
  for (uint32_t i = 0; i < group->count; i++)
    group->members[i]->key = 0;
  sort_group(group);
}

void doubt_leftovers(const struct group *group) {
  bool has_new = false;
  for (uint32_t i = 0; i < group->count; i++)
    has_new |= group->members[i]->definition && !group->members[i]->partner;
  for (uint32_t i = 0; i < group->count; i++)
    group->members[i]->is_in_doubt |= has_new && !group->members[i]->partner;
}

void match_scope(struct group group) {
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
    pair_candidates(group.members[0], group.members[1]);
    return;
  }
  /* Statics that were inlined into the same functions can trade places and leave the code as it
   * was, and so can the fields of a struct. Only their initial values tell the first apart. */
  for (enum clue clue = 0; clue < CLUE_USERS && !group.may_be_pieces; clue++) {
    bool is_known =
        clue == CLUE_LINE ? group.has_lines : clue != CLUE_VICINITY || has_vicinity(&group);
    if (group.has_scopes ? is_known : clue == CLUE_CONTENT)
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
