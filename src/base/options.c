#include "base/options.h"

#include "base/bytes.h"
#include "base/error.h"

#include <inttypes.h>

enum {
  LARGEST_OPTIONS = 4096
};

bool options_read(void *ours, size_t our_size, const void *theirs, const char *type_name,
                  graft_error **error) {
  memset(ours, 0, our_size);
  if (!theirs)
    return true;
  size_t their_size = *(const size_t *)theirs;
  if (their_size < sizeof their_size || their_size > LARGEST_OPTIONS) {
    error_set(error, GRAFT_ERROR_USAGE, "%s has a size of %zu", type_name, their_size);
    return error_hint(error, "set its first field to sizeof(%s)", type_name);
  }
  for (size_t i = our_size; i < their_size; i++)
    if (((const uint8_t *)theirs)[i])
      return error_set(error, GRAFT_ERROR_USAGE,
                       "%s sets a field that graft " GRAFT_VERSION " does not have", type_name);
  memcpy(ours, theirs, min_u64(our_size, their_size));
  return true;
}

bool options_check_flags(uint64_t flags, uint64_t known, const char *type_name,
                         graft_error **error) {
  if (flags & ~known)
    return error_set(error, GRAFT_ERROR_USAGE,
                     "0x%" PRIx64 " is no %s that graft " GRAFT_VERSION " knows", flags & ~known,
                     type_name);
  return true;
}

void options_write(void *theirs, const void *ours, size_t our_size) {
  size_t their_size = *(const size_t *)theirs;
  if (their_size <= sizeof their_size)
    return;
  memset(theirs, 0, their_size);
  memcpy(theirs, ours, min_u64(our_size, their_size));
  *(size_t *)theirs = their_size;
}
