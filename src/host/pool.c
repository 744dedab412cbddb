#include "host/pool.h"

enum tag_state {
  TAG_UNUSED,
  TAG_TAKEN_START,
  TAG_FREE
};

/* One class for each length below 16, and then four for each doubling. */
static unsigned class_of(uint32_t length) {
  if (length < 16)
    return length;
  unsigned log2 = 31 - (unsigned)__builtin_clz(length);
  return (unsigned)min_u64(4 * log2 + (length >> (log2 - 2) & 3), SIZE_CLASS_COUNT - 1);
}

static void list_free_span(struct pool *pool, uint32_t span, uint32_t length) {
  unsigned class = class_of(length);
  uint32_t next = pool->filled_classes >> class & 1 ? pool->free_spans[class] : NO_SPAN;
  pool->tags[span + length - 1] = (struct span_tag){.length = length, .state = TAG_FREE};
  pool->tags[span] =
      (struct span_tag){.previous = NO_SPAN, .next = next, .length = length, .state = TAG_FREE};
  if (next != NO_SPAN)
    pool->tags[next].previous = span;
  pool->free_spans[class] = span;
  pool->filled_classes |= (uint64_t)1 << class;
}

/* Returns the span's length. */
static uint32_t unlist_free_span(struct pool *pool, uint32_t span) {
  struct span_tag tag = pool->tags[span];
  unsigned class = class_of(tag.length);
  if (tag.next != NO_SPAN)
    pool->tags[tag.next].previous = tag.previous;
  if (tag.previous != NO_SPAN)
    pool->tags[tag.previous].next = tag.next;
  else
    pool->free_spans[class] = tag.next;
  if (tag.previous == NO_SPAN && tag.next == NO_SPAN)
    pool->filled_classes &= ~((uint64_t)1 << class);
  pool->tags[span].state = pool->tags[span + tag.length - 1].state = TAG_UNUSED;
  return tag.length;
}

/* The head of the length's own class may do; any span of a higher class will. */
static uint32_t find_free_span(const struct pool *pool, uint32_t length) {
  unsigned class = class_of(length);
  uint64_t classes = pool->filled_classes >> class;
  if ((classes & 1) && pool_span_length(pool, pool->free_spans[class]) < length)
    classes &= ~(uint64_t)1;
  return classes ? pool->free_spans[class + (unsigned)__builtin_ctzll(classes)] : NO_SPAN;
}

uint32_t pool_take(struct pool *pool, uint32_t length, void *owner) {
  uint32_t span = find_free_span(pool, length);
  if (span != NO_SPAN) {
    uint32_t found = unlist_free_span(pool, span);
    if (found > length)
      list_free_span(pool, span + length, found - length);
  } else if (length <= pool->capacity - pool->top) {
    span = pool->top;
    pool->top += length;
  } else {
    return NO_SPAN;
  }
  pool->tags[span] = (struct span_tag){.owner = owner, .length = length, .state = TAG_TAKEN_START};
  return span;
}

void pool_give_back(struct pool *pool, uint32_t span) {
  uint32_t end = span + pool_span_length(pool, span);
  pool->tags[span].state = TAG_UNUSED;
  if (span && pool->tags[span - 1].state == TAG_FREE) {
    span -= pool->tags[span - 1].length;
    unlist_free_span(pool, span);
  }
  if (end == pool->top) {
    pool->top = span;
    return;
  }
  if (pool->tags[end].state == TAG_FREE)
    end += unlist_free_span(pool, end);
  list_free_span(pool, span, end - span);
}

void *pool_owner(const struct pool *pool, uint32_t granule, uint32_t longest) {
  for (uint32_t back = 0; granule < pool->top && back <= granule && back < longest; back++) {
    const struct span_tag *tag = &pool->tags[granule - back];
    if (tag->state != TAG_UNUSED)
      return tag->state == TAG_TAKEN_START && back < tag->length ? tag->owner : NULL;
  }
  return NULL;
}
