#include "format/size_budget.h"

/* If each stretch of 512 bytes holds a NUL, no string reaches 1,024 bytes. A record has at least
 * 16, so the names cannot add up to 64 times the file's size, and need not be measured. */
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
  uint64_t budget = name_budget(file_size);
  if (!may_have_long_strings(strings))
    return true;
  for (size_t i = 0; i < records.count; i++) {
    uint32_t offset = load32(records.first + i * records.record_size);
    if (offset < strings.size &&
        !spend(&budget, bounded_length((const char *)strings.data + offset, strings.size - offset)))
      return false;
  }
  return true;
}
