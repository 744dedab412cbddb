/* Sorting in linear time, whatever an input holds. */
#ifndef GRAFT_BASE_RADIX_SORT_H
#define GRAFT_BASE_RADIX_SORT_H

#include "base/arena.h"

/* Sorts by all but the lowest `payload_bits` bits. Equal keys keep their order. */
bool radix_sort(struct arena *arena, uint64_t *keys, size_t count, unsigned payload_bits);

#endif
