/* Hands out spans of one address range, and merges them as they come back.
 *
 * The range is counted in granules. A span is described by tags at its first and last granule,
 * kept outside the range, so that nothing is written where code runs. Free spans are on lists by
 * size class; taking and giving back need constant time and no memory. */
#ifndef GRAFT_RUNTIME_MEMORY_POOL_H
#define GRAFT_RUNTIME_MEMORY_POOL_H

#include "base/bytes.h"

enum {
  SIZE_CLASS_COUNT = 64
};

#define NO_SPAN UINT32_MAX

enum tag_state {
  TAG_UNUSED, /* zero, so that the tags inside a span need no memory */
  TAG_TAKEN_START,
  TAG_FREE
};

struct span_tag {
  union {
    void *owner; /* at the start of a span in use */
    struct {
      uint32_t previous, next; /* at the start of a free one */
    };
  };
  uint32_t length;
  uint32_t state;
};

struct pool {
  struct span_tag *tags; /* one for each granule, zero at first */
  uint32_t capacity;
  uint32_t top; /* from here on, everything is free and on no list */
  uint64_t filled_classes;
  uint32_t free_spans[SIZE_CLASS_COUNT];
};

/* The first of `length` granules, or NO_SPAN. `owner` is not NULL. */
uint32_t pool_take(struct pool *pool, uint32_t length, void *owner);
void pool_give_back(struct pool *pool, uint32_t span);

static inline uint32_t pool_span_length(const struct pool *pool, uint32_t span) {
  return pool->tags[span].length;
}

static inline bool pool_is_taken(const struct pool *pool, uint32_t span) {
  return pool->tags[span].state == TAG_TAKEN_START;
}

/* Visits each free span below the top that has at least `shortest` granules. */
void pool_visit_free(const struct pool *pool, uint32_t shortest,
                     void (*visit)(void *context, uint32_t first, uint32_t end), void *context);

/* The owner of the span in use that holds the granule, or NULL. No span is longer than `longest`.
 */
void *pool_owner(const struct pool *pool, uint32_t granule, uint32_t longest);

#endif
