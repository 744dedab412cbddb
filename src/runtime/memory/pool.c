#include "runtime/memory/pool.h"

/* One class for each length below 16, and then four for each doubling. */
static unsigned class_of(uint32_t length) {
  if (LIKELY(length < 16))
    return length;
  unsigned log2 = 31 - (unsigned)__builtin_clz(length);
  return (unsigned)min_u64(4 * log2 + (length >> (log2 - 2) & 3), SIZE_CLASS_COUNT - 1);
}

static uint32_t first_of_class(const struct pool *pool, unsigned size_class) {
  return pool->filled_classes >> size_class & 1 ? pool->free_spans[size_class] : NO_SPAN;
}

static void list_free_span(struct pool *pool, uint32_t span, uint32_t length) {
  unsigned size_class = class_of(length);
  uint32_t next = first_of_class(pool, size_class);
  pool->tags[span + length - 1] = (struct span_tag){.length = length, .state = TAG_FREE};
  pool->tags[span] =
      (struct span_tag){.previous = NO_SPAN, .next = next, .length = length, .state = TAG_FREE};
  if (next != NO_SPAN)
    pool->tags[next].previous = span;
  pool->free_spans[size_class] = span;
  pool->filled_classes |= (uint64_t)1 << size_class;
}

/* Returns the span's length. */
static uint32_t unlist_free_span(struct pool *pool, uint32_t span) {
  struct span_tag tag = pool->tags[span];
  unsigned size_class = class_of(tag.length);
  if (tag.next != NO_SPAN)
    pool->tags[tag.next].previous = tag.previous;
  if (tag.previous != NO_SPAN)
    pool->tags[tag.previous].next = tag.next;
  else
    pool->free_spans[size_class] = tag.next;
  if (tag.previous == NO_SPAN && tag.next == NO_SPAN)
    pool->filled_classes &= ~((uint64_t)1 << size_class);
  pool->tags[span].state = pool->tags[span + tag.length - 1].state = TAG_UNUSED;
  return tag.length;
}

/* The head of the length's own class may do; any span of a higher class will. */
static uint32_t find_free_span(const struct pool *pool, uint32_t length) {
  unsigned size_class = class_of(length);
  uint64_t classes = pool->filled_classes >> size_class;
  if ((classes & 1) && pool_span_length(pool, pool->free_spans[size_class]) < length)
    classes &= ~(uint64_t)1;
  return classes ? pool->free_spans[size_class + (unsigned)__builtin_ctzll(classes)] : NO_SPAN;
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

void pool_visit_free(const struct pool *pool, uint32_t shortest,
                     void (*visit)(void *context, uint32_t first, uint32_t end), void *context) {
  for (unsigned size_class = class_of(shortest); size_class < SIZE_CLASS_COUNT; size_class++)
    for (uint32_t span = first_of_class(pool, size_class); span != NO_SPAN;
         span = pool->tags[span].next)
      if (pool_span_length(pool, span) >= shortest)
        visit(context, span, span + pool_span_length(pool, span));
}

void *pool_owner(const struct pool *pool, uint32_t granule, uint32_t longest) {
  for (uint32_t back = 0; granule < pool->top && back <= granule && back < longest; back++) {
    const struct span_tag *tag = &pool->tags[granule - back];
    if (tag->state != TAG_UNUSED)
      return tag->state == TAG_TAKEN_START && back < tag->length ? tag->owner : NULL;
  }
  return NULL;
}
