/* Changes to the tables of loaded objects, most of which are read-only by now. They are collected
 * first and then made together, so that they are made entirely or not at all. */
#ifndef GRAFT_RUNTIME_GLIBC_PATCHES_H
#define GRAFT_RUNTIME_GLIBC_PATCHES_H

#include "runtime/loaded.h"

struct patch {
  uint64_t address; /* of 8 bytes */
  uint64_t value;   /* to swap in */
  struct mapping mapping;
};

struct patches {
  struct arena *arena;
  VECTOR(struct patch) list;
};

/* `place` is in one of the object's segments, and in no other patch. */
bool patches_add(struct patches *patches, const struct loaded *object, const void *place,
                 uint64_t value);

/* Exchanges each patch's value with what is in memory: a second call undoes the first. */
bool patches_swap(struct patches *patches);

/* Swaps the patches, and on success appends them to `kept`, for a later swap to undo. */
bool patches_swap_and_keep(struct patches *patches, struct patches *kept);

#endif
