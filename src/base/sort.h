#ifndef GRAFT_BASE_SORT_H
#define GRAFT_BASE_SORT_H

#include <stddef.h>
#include <stdlib.h>
#include <string.h>

/* As qsort, but `items` may be NULL if there are none. Few items are sorted in line, which is
 * several times faster when they are nearly in order, as an object's symbols tend to be. */
static inline void sort_items(void *items, size_t count, size_t size,
                              int (*compare)(const void *, const void *)) {
  enum {
    FEW_ITEMS = 32,
    SMALL_ITEM = 128
  };
  if (count > FEW_ITEMS || size > SMALL_ITEM) {
    qsort(items, count, size, compare);
    return;
  }
  char *bytes = items;
  _Alignas(max_align_t) char moved[SMALL_ITEM];
  for (size_t i = 1; i < count; i++) {
    char *place = bytes + i * size;
    if (compare(place - size, place) <= 0)
      continue;
    memcpy(moved, place, size);
    do {
      memcpy(place, place - size, size);
      place -= size;
    } while (place > bytes && compare(place - size, moved) > 0);
    memcpy(place, moved, size);
  }
}

#endif
