#include "base/error.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Errors come from malloc, not from a session's allocator, because they may outlive it. */
struct graft_error {
  graft_error_kind kind;
  size_t length;
  char *message;
};

/* Reporting that memory ran out must not need any. */
static const graft_error no_memory = {.kind = GRAFT_ERROR_NO_MEMORY, .message = "out of memory"};

bool error_no_memory(graft_error **error) {
  if (error && !*error)
    *error = (graft_error *)&no_memory;
  return false;
}

static void replace_with_no_memory(graft_error **error) {
  graft_error_free(*error);
  *error = (graft_error *)&no_memory;
}

static bool is_writable(graft_error **error) {
  return error && *error && *error != &no_memory;
}

bool is_control_character(const char *string, size_t at) {
  const unsigned char *text = (const unsigned char *)string;
  if (text[at] == 0xc2)
    return text[at + 1] >= 0x80 && text[at + 1] < 0xa0;
  if (text[at] >= 0x80 && text[at] < 0xa0)
    return at == 0 || text[at - 1] == 0xc2 || text[at - 1] < 0x80;
  return text[at] < 0x20 || text[at] == 0x7f;
}

static void append_escaped(graft_error **error, const char *prefix, const char *text) {
  enum {
    ESCAPE_LENGTH = 4
  };
  graft_error *self = *error;
  char *message =
      realloc(self->message, self->length + strlen(prefix) + ESCAPE_LENGTH * strlen(text) + 1);
  if (!message) {
    replace_with_no_memory(error);
    return;
  }
  char *end = stpcpy(message + self->length, prefix);
  for (size_t i = 0; text[i]; i++) {
    if (is_control_character(text, i))
      end += snprintf(end, ESCAPE_LENGTH + 1, "\\x%02x", (unsigned char)text[i]);
    else
      *end++ = text[i];
  }
  *end = '\0';
  self->message = message;
  self->length = (size_t)(end - message);
}

__attribute__((format(printf, 3, 0))) static void append(graft_error **error, const char *prefix,
                                                         const char *format, va_list arguments) {
  if (!is_writable(error))
    return;
  char *text;
  if (vasprintf(&text, format, arguments) < 0) {
    replace_with_no_memory(error);
    return;
  }
  append_escaped(error, prefix, text);
  free(text);
}

/* False if there is no new error to write to. */
static bool begin(graft_error **error, graft_error_kind kind) {
  if (!error || *error)
    return false;
  *error = calloc(1, sizeof **error);
  if (!*error)
    return error_no_memory(error);
  (*error)->kind = kind;
  return true;
}

bool error_set(graft_error **error, graft_error_kind kind, const char *format, ...) {
  if (!begin(error, kind))
    return false;
  va_list arguments;
  va_start(arguments, format);
  append(error, "", format, arguments);
  va_end(arguments);
  return false;
}

bool error_from_errno(graft_error **error, const char *format, ...) {
  int cause = errno;
  if (!begin(error, cause == ENOMEM ? GRAFT_ERROR_NO_MEMORY : GRAFT_ERROR_SYSTEM))
    return false;
  va_list arguments;
  va_start(arguments, format);
  append(error, "", format, arguments);
  va_end(arguments);
  return error_append(error, ": %s", strerrordesc_np(cause));
}

__attribute__((format(printf, 2, 0))) bool
error_append_list(graft_error **error, const char *format, va_list arguments) {
  append(error, "", format, arguments);
  return false;
}

bool error_append(graft_error **error, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  append(error, "", format, arguments);
  va_end(arguments);
  return false;
}

bool error_hint(graft_error **error, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  append(error, "\n  ", format, arguments);
  va_end(arguments);
  return false;
}

bool error_move(graft_error **error, graft_error *from) {
  if (error && !*error)
    *error = from;
  else
    graft_error_free(from);
  return false;
}

const char *graft_error_message(const graft_error *error) {
  return error ? error->message : "no error";
}

graft_error_kind graft_error_kind_of(const graft_error *error) {
  return error ? error->kind : GRAFT_ERROR_NONE;
}

void graft_error_free(graft_error *error) {
  if (!error || error == &no_memory)
    return;
  free(error->message);
  free(error);
}
