#include "support/support.h"

#include <string.h>

void check_no_error(graft_error *error, const char *file, int line) {
  if (!error)
    return;
  print_error("unexpected error: %s\n", graft_error_message(error));
  graft_error_free(error);
  _fail(file, line);
}

void check_error(graft_error *error, graft_error_kind kind, const char *text, const char *file,
                 int line) {
  const char *message = graft_error_message(error);
  bool matches = error && graft_error_kind_of(error) == kind && strstr(message, text);
  if (!matches)
    print_error("expected an error of kind %d with \"%s\"\nbut got kind %d: %s\n", kind, text,
                error ? graft_error_kind_of(error) : 0, message);
  graft_error_free(error);
  if (!matches)
    _fail(file, line);
}
