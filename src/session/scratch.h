/* The scratch memory that a session keeps warm from one link to the next. It takes no lock. */
#ifndef GRAFT_SESSION_SCRATCH_H
#define GRAFT_SESSION_SCRATCH_H

#include "base/arena.h"

enum {
  SCRATCH_SLOTS = 4
};

/* All zeros is an empty one. */
struct scratch {
  struct scratch_slot {
    char padding[CACHE_LINE_BYTES];
    struct arena_chunk *_Atomic chunks; /* NULL while a link has them */
    _Atomic uint64_t last_link_cycles;  /* host_cycles as it began or, if it was long, ended */
  } slots[SCRATCH_SLOTS];
  char padding[CACHE_LINE_BYTES];
};

/* The calling thread's slot, which may change as each of its links ends. */
size_t scratch_own_slot(void);

/* Sets *is_cold if this is the first link, or if the last one ended so long ago that other work has
 * filled the caches. */
struct arena scratch_take(struct scratch *scratch, struct heap *heap, bool *is_cold);
void scratch_return(struct scratch *scratch, struct arena arena);
void scratch_free(struct scratch *scratch, struct heap *heap);

#endif
