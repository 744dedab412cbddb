/* The host memory behind one BPF module: one range that never moves, and grows at its end. Small
 * spaces are pooled, so most links make no system call. */
#ifndef GRAFT_BACKEND_BPF_SPACE_H
#define GRAFT_BACKEND_BPF_SPACE_H

#include "base/heap.h"

struct space {
  uint8_t *memory;
  size_t reserved; /* the addresses that it holds */
  size_t mapped;   /* readable and writable */
  size_t used;     /* by this module, and charged to the heap */
  size_t stale;    /* below this, earlier modules left their bytes */
};

enum {
  POOLED_SPACES = 4
};

/* All zeros is an empty one. Safe from any thread, and across fork: it has no lock. */
struct space_pool {
  _Atomic(struct space *) spares[POOLED_SPACES];
};

bool space_take(struct space_pool *pool, struct space *space, graft_error **error);

/* Makes the first `size` bytes usable. Those that are new hold zeros. */
bool space_grow(struct space *space, struct heap *heap, uint64_t size, graft_error **error);

/* Accepts a space of all zeros. */
void space_give_back(struct space_pool *pool, struct space *space, struct heap *heap);

void space_pool_free(struct space_pool *pool);

#endif
