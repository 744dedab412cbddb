#include "base/radix_sort.h"

enum {
  DIGIT_BITS = 8,
  DIGITS = 1 << DIGIT_BITS,
  FEW_KEYS = 32,
};

static void insertion_sort(uint64_t *keys, size_t count, unsigned payload_bits) {
  for (size_t i = 1; i < count; i++) {
    uint64_t key = keys[i];
    size_t at = i;
    for (; at > 0 && keys[at - 1] >> payload_bits > key >> payload_bits; at--)
      keys[at] = keys[at - 1];
    keys[at] = key;
  }
}

static void sort_by_digit(const uint64_t *from, uint64_t *to, size_t count, unsigned shift) {
  size_t next[DIGITS] = {0};
  for (size_t i = 0; i < count; i++)
    next[from[i] >> shift & (DIGITS - 1)]++;
  for (size_t digit = 0, total = 0; digit < DIGITS; digit++) {
    size_t with_digit = next[digit];
    next[digit] = total;
    total += with_digit;
  }
  for (size_t i = 0; i < count; i++)
    to[next[from[i] >> shift & (DIGITS - 1)]++] = from[i];
}

bool radix_sort(struct arena *arena, uint64_t *keys, size_t count, unsigned payload_bits) {
  if (count <= FEW_KEYS) {
    insertion_sort(keys, count, payload_bits);
    return true;
  }
  bool is_sorted = true;
  uint64_t varying = 0;
  for (size_t i = 1; i < count; i++) {
    is_sorted &= keys[i - 1] <= keys[i];
    varying |= keys[i - 1] ^ keys[i];
  }
  if (is_sorted)
    return true;

  uint64_t *from = keys;
  uint64_t *to = arena_alloc(arena, count * sizeof *keys);
  if (!to)
    return false;
  varying = varying >> payload_bits << payload_bits;
  while (varying) {
    unsigned shift = (unsigned)__builtin_ctzll(varying);
    sort_by_digit(from, to, count, shift);
    varying &= ~((uint64_t)(DIGITS - 1) << shift);
    uint64_t *sorted = to;
    to = from;
    from = sorted;
  }
  if (from != keys)
    memcpy(keys, from, count * sizeof *keys);
  return true;
}
