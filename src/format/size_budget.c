#include "format/size_budget.h"

/* If every whole stretch holds a NUL, each string is shorter than two of them: 64 times 16. */
static bool may_have_long_strings(struct bytes strings) {
  enum {
    STRETCH = 512
  };
  for (size_t at = 0; at + STRETCH <= strings.size; at += STRETCH)
    if (!memchr(strings.data + at, '\0', STRETCH))
      return true;
  return false;
}

bool names_fit_size_budget(struct named_records records, size_t file_size) {
  struct bytes strings = records.strings;
  uint64_t allowance = allowance_for_names(file_size);
  if (!may_have_long_strings(strings))
    return true;
  for (size_t i = 0; i < records.count; i++) {
    uint32_t offset = load32(records.first + i * records.record_size);
    if (offset < strings.size &&
        !spend(&allowance, strnlen((const char *)strings.data + offset, strings.size - offset)))
      return false;
  }
  return true;
}
