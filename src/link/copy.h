/* Copying a block's content. A large link's inputs are not in the cache, and hardware prefetching
 * stops at the end of each page. So these functions prefetch across pages, which memcpy does not.
 */
#ifndef GRAFT_LINK_COPY_H
#define GRAFT_LINK_COPY_H

#include "base/bytes.h"

static inline void copy_line(uint8_t *to, const uint8_t *from, size_t prefetch_distance) {
  prefetch_at(from, prefetch_distance);
  prefetch_at(to, prefetch_distance);
  memcpy(to, from, CACHE_LINE_BYTES);
}

static inline void copy_content(uint8_t *to, const uint8_t *from, size_t size,
                                size_t prefetch_distance) {
  size_t at = 0;
  for (; at + CACHE_LINE_BYTES <= size; at += CACHE_LINE_BYTES)
    copy_line(to + at, from + at, prefetch_distance);
  memcpy(to + at, from + at, size - at);
}

/* A long block is copied in the loop that applies its edges. Copying mostly waits for memory, and
 * the processor can compute fixups meanwhile. So both take little longer than copying alone. */
struct gradual_copy {
  uint8_t *to;
  const uint8_t *from;
  size_t size;
  size_t done;
};

static inline void copy_up_to(struct gradual_copy *copy, size_t end) {
  copy_content(copy->to + copy->done, copy->from + copy->done, end - copy->done, PREFETCH_DISTANCE);
  copy->done = end;
}

/* Call this before applying the edge at `offset`. Code has about one edge to a cache line, so each
 * call copies one more line. If the edge's field is still not copied, it copies past the field, so
 * the edges may come in any order. */
__attribute__((always_inline)) static inline void copy_for_edge(struct gradual_copy *copy,
                                                                size_t offset) {
  enum {
    WIDEST_FIELD = UINT8_MAX,
    LEAD = 1024, /* how far past such a field to copy, so that the next fields are covered too */
  };
  if (LIKELY(copy->done + CACHE_LINE_BYTES <= copy->size)) {
    copy_line(copy->to + copy->done, copy->from + copy->done, PREFETCH_DISTANCE);
    copy->done += CACHE_LINE_BYTES;
  }
  if (UNLIKELY(copy->done < offset + WIDEST_FIELD))
    copy_up_to(copy, min_u64(align_up(offset + LEAD, CACHE_LINE_BYTES), copy->size));
}

#endif
