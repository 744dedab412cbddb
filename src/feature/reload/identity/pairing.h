/* What families.c and pairing.c share. */
#ifndef GRAFT_FEATURE_RELOAD_IDENTITY_PAIRING_H
#define GRAFT_FEATURE_RELOAD_IDENTITY_PAIRING_H

#include "feature/reload/plan.h"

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

/* Sorts by key; then the old before the new, and each by order. */
void sort_group(const struct group *group);
void sort_by_order(const struct group *group);

/* How many members from `first` on have its key. */
uint32_t count_equal_keys(const struct group *group, uint32_t first);

void pair_candidates(struct candidate *old, struct candidate *new);

/* An old member without a partner was removed, unless a new one without a partner may be it. */
void doubt_leftovers(const struct group *group);

/* Pairs those of one scope, which must be sorted, and marks those that are in doubt. */
void match_scope(struct group group);

#endif
