#include "session/host_errors.h"

#include "base/error.h"

#include <string.h>

bool fail_with_lines(graft_error **error, graft_error_kind kind, const char *message) {
  if (*error)
    return false;
  size_t length = strcspn(message, "\n");
  error_set(error, kind, "%.*s", (int)length, message);
  while (message[length] && message[length + 1]) {
    message += length + 1;
    length = strcspn(message, "\n");
    error_hint(error, "%.*s", (int)length, message);
  }
  return false;
}
