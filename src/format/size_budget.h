/* Keeping the work of a link in proportion to the size of its inputs.
 *
 * Formats point at their parts by offset, so nothing in them stops a million sections, members or
 * symbols from sharing the same megabyte, which a linker would then copy or hash a million times.
 * Each reader starts with an allowance, and refuses a file that overspends it. Parts may add up to
 * the file's size. Names get more, since tools do let one name end another. */
#ifndef GRAFT_FORMAT_SIZE_BUDGET_H
#define GRAFT_FORMAT_SIZE_BUDGET_H

#include "base/bytes.h"

#define NAMES_OUT_OF_PROPORTION "its names add up to more than 64 times its size"

static inline uint64_t allowance_for_names(size_t file_size) {
  return 64 * (uint64_t)file_size;
}

static inline bool spend(uint64_t *allowance, uint64_t bytes) {
  return !__builtin_sub_overflow(*allowance, bytes, allowance);
}

/* Records of 16 bytes or more, each of which starts with the 32-bit offset of its name. */
struct named_records {
  const uint8_t *first;
  size_t count, record_size;
  struct bytes strings;
};

bool names_fit_size_budget(struct named_records records, size_t file_size);

#endif
