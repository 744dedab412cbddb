/* What is known of a static, or of something that belongs to a lambda, apart from the numbers in
 * its name. families.c pairs old with new by this. All the hashes are zero where they are unknown.
 */
#ifndef GRAFT_FEATURE_RELOAD_IDENTITY_EVIDENCE_H
#define GRAFT_FEATURE_RELOAD_IDENTITY_EVIDENCE_H

#include <stdbool.h>
#include <stdint.h>

/* The most telling come first. */
enum clue {
  CLUE_VARIABLE, /* the name of the variable that a lambda initialises; from DWARF */
  CLUE_LINE,     /* what the source lines that use it mention; from DWARF, if unoptimised */
  CLUE_CONTENT,  /* its code, or its initial value */
  CLUE_VICINITY, /* what is mentioned between the calls before and after each use */
  CLUE_USERS,    /* the exact code of the functions that use it, and where they do */
  CLUE_OUTLINE,  /* the same, but for their immediate operands */
  CLUE_COUNT,
};

/* The first few functions that use a static. */
struct users {
  uint32_t count;
  uint32_t hashes[7];
};

struct evidence {
  uint64_t clues[CLUE_COUNT];
  uint64_t scope; /* where it is declared, as far as its stem does not say */
  uint64_t users_hash;
  struct users users;
  const char *stem;  /* for messages */
  uint64_t order;    /* the numbers in its name */
  uint64_t identity; /* of the lambda that it belongs to, through all versions */
  uint64_t last_user;
  uint64_t encoding; /* see struct dwarf_piece */
  uint64_t piece;
  bool has_dwarf;
  bool may_be_piece; /* its name is such as clang gives the fields of a split struct */
  bool is_state;     /* it is a variable, or the program may hold a pointer to its lambda */
};

#endif
