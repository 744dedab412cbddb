/* Keeps the work of a link linear in the size of its inputs.
 *
 * Formats point at their parts by offset, so nothing in them stops a million sections, members or
 * symbols from sharing the same megabyte, which a linker would then copy or hash a million times.
 * So each reader has a budget of bytes, and refuses a file that exceeds it. A file's parts may add
 * up to its size. Its names may add up to more, since tools store one name as the end of another.
 */
#ifndef GRAFT_FORMAT_SIZE_BUDGET_H
#define GRAFT_FORMAT_SIZE_BUDGET_H

#include "base/bytes.h"

#define NAMES_OVER_BUDGET "its names add up to more than 64 times its size"

static inline uint64_t name_budget(size_t file_size) {
  return 64 * (uint64_t)file_size;
}

/* False if the budget does not cover that many bytes. */
static inline bool spend(uint64_t *budget, uint64_t bytes) {
  return !__builtin_sub_overflow(*budget, bytes, budget);
}

/* Records of 16 bytes or more, each of which starts with the 32-bit offset of its name. */
struct named_records {
  const uint8_t *first;
  size_t count, record_size;
  struct bytes strings;
};

/* Whether the lengths of their names add up to no more than name_budget allows. */
bool names_fit_size_budget(struct named_records records, size_t file_size);

#endif
