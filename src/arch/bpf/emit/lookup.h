/* Map lookups that compiled code can make with no call.
 *
 * Which map a call gets is found at link time. Where that is only a guess, the code first compares
 * r1 with `handle`, and calls the helper as usual if they differ. The key needs a bounds check like
 * any other read. */
#ifndef GRAFT_ARCH_BPF_EMIT_LOOKUP_H
#define GRAFT_ARCH_BPF_EMIT_LOOKUP_H

#include "base/bytes.h"

/* A hash table of chains, outside the program's memory. A link is the index in `buckets` at
 * which an entry starts, or zero at the end of a chain.
 *
 * Readers take no lock. Only the reuse of a removed entry can mislead one, so a reader loads
 * `removals` before and after its walk, with acquire ordering throughout, and discards its result
 * if they differ. Compiled code then leaves the call to the helper or the interpreter. */
struct hash_table {
  uint32_t removals;
  uint64_t multiplier;
  uint32_t buckets[]; /* links; the entries follow */
};

struct hash_entry {
  uint32_t next;  /* a link */
  uint32_t value; /* the program's address for the value, on CPU 0 */
  uint32_t words[];
};

struct bpf_lookup {
  uint32_t handle;
  bool is_certain;     /* r1 is the handle */
  uint32_t key_size;   /* 1, 2, or from 4 to LONGEST_INLINE_KEY */
  uint32_t cpu_stride; /* what each CPU adds to a value's address */

  /* Of an array: key k, if it is below max_entries, has its value at values + k * stride. A hash
   * has only `stride`, the room that one value takes. */
  uint32_t max_entries, values, stride;

  struct hash_table *table; /* NULL for an array */
  uint32_t bucket_shift;
  uint32_t use_offset; /* unless it is zero, a hit stores a byte of 1 this far into the entry */
};

enum {
  LONGEST_INLINE_KEY = 48,
  WORD_MULTIPLIER = 0x61c88647,
};

/* A key is read in 4-byte words, since a wider load would wait for the narrower stores that built
 * it. The last word may overlap the one before. A key of under 4 bytes is zero-extended. */
static inline uint32_t key_word_count(uint32_t key_size) {
  return (key_size + 3) / 4;
}

static inline uint32_t key_word_offset(uint32_t key_size, uint32_t index) {
  return key_size < 4 ? 0 : min_u64(4 * (uint64_t)index, key_size - 4);
}

/* The hash has no secret, so that a run takes the same path each time. */
static inline uint32_t hash_bucket(const struct hash_table *table, unsigned bucket_shift,
                                   const uint32_t *words, uint32_t count) {
  uint64_t sum = 0;
  for (uint32_t i = 0; i < count; i++)
    sum = sum * WORD_MULTIPLIER + words[i];
  return sum * table->multiplier >> bucket_shift;
}

#endif
