/* The numbers that compilers put in the names of things which have no unique name in the source.
 *
 *   count.2               GCC: a function's static, in C. Clang: a second one, or a split struct
 *   _ZZ4mainE5count_0     a function's second static of that name; likewise a local class
 *   _ZZ4mainENKUlvE0_clEv a function's second lambda; Ut0_ is a second unnamed type
 *   _ZZ4mainENK3$_1clEv   clang's spelling of either, if no other file can see it
 *
 * A template that is instantiated on such a type has its number too. Any edit may change the
 * numbers, so the name without them, its *stem*, is all that two versions surely share. */
#ifndef GRAFT_FEATURE_RELOAD_IDENTITY_NUMBERING_H
#define GRAFT_FEATURE_RELOAD_IDENTITY_NUMBERING_H

#include "base/arena.h"

struct numbering {
  const char *stem;
  uint64_t numbers; /* one value for all those of a mangled name, in the order of the source */
  /* A hash of the name up to the end of its last unnamed type, which is the same for the members of
   * one class template. */
  uint64_t prefix;
  uint32_t suffix;       /* the number after a dot, plus one; zero if there is none */
  uint8_t unnamed_types; /* how many lambdas and other unnamed types it mentions */
  bool is_local;         /* it mentions something that is declared in a function */
  bool is_call_operator; /* of the last lambda */
};

/* `numbering->stem` may be `name` itself. False only with the arena's error. */
bool numbering_of(const char *name, struct arena *arena, struct numbering *numbering);

#endif
