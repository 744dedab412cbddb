#ifndef GRAFT_BASE_SORT_H
#define GRAFT_BASE_SORT_H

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
  char *bytes = items, moved[SMALL_ITEM];
  for (size_t i = 1; i < count; i++) {
    size_t place = i;
    while (place > 0 && compare(bytes + (place - 1) * size, bytes + i * size) > 0)
      place--;
    if (place == i)
      continue;
    memcpy(moved, bytes + i * size, size);
    memmove(bytes + (place + 1) * size, bytes + place * size, (i - place) * size);
    memcpy(bytes + place * size, moved, size);
  }
}

#endif
