/* Copying a block's content. A large link's inputs are not in the cache, and hardware prefetching
 * stops at the end of each page. So these prefetch across pages, which memcpy does not. */
#ifndef GRAFT_LINK_COPY_H
#define GRAFT_LINK_COPY_H

#include "base/bytes.h"

static inline void copy_line(uint8_t *to, const uint8_t *from) {
  prefetch_far_ahead(from);
  prefetch_far_ahead(to);
  memcpy(to, from, CACHE_LINE_BYTES);
}

static inline void copy_content(uint8_t *to, const uint8_t *from, size_t size) {
  size_t at = 0;
  for (; at + CACHE_LINE_BYTES <= size; at += CACHE_LINE_BYTES)
    copy_line(to + at, from + at);
  memcpy(to + at, from + at, size - at);
}

#endif
