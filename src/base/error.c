#include "base/error.h"

#include "base/options.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Errors come from malloc, not from a session's allocator, because they may outlive it. */
struct graft_error {
  graft_error_kind kind;
  size_t length;
  char *message;
  graft_error_part *parts;
  size_t part_count;
  uint64_t tls_bytes, tls_alignment;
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

static void append_escaped(graft_error **error, const char *text, size_t from, size_t to) {
  enum {
    ESCAPE_LENGTH = 4
  };
  if (!is_writable(error))
    return;
  graft_error *self = *error;
  char *message = realloc(self->message, self->length + ESCAPE_LENGTH * (to - from) + 1);
  if (!message) {
    replace_with_no_memory(error);
    return;
  }
  char *end = message + self->length;
  for (size_t i = from; i < to; i++) {
    if (is_control_character(text, i))
      end += snprintf(end, ESCAPE_LENGTH + 1, "\\x%02x", (unsigned char)text[i]);
    else
      *end++ = text[i];
  }
  *end = '\0';
  self->message = message;
  self->length = (size_t)(end - message);
}

static void append_part(graft_error **error, graft_error_part_kind kind, const char *text,
                        size_t from, size_t to) {
  size_t offset = is_writable(error) ? (*error)->length : 0;
  append_escaped(error, text, from, to);
  if (!is_writable(error))
    return;
  graft_error *self = *error;
  graft_error_part *parts = realloc(self->parts, (self->part_count + 1) * sizeof *parts);
  if (!parts) {
    replace_with_no_memory(error);
    return;
  }
  parts[self->part_count++] =
      (graft_error_part){.offset = offset, .length = self->length - offset, .kind = kind};
  self->parts = parts;
}

static void start_hint(graft_error **error) {
  static const char indented[] = "   ";
  append_escaped(error, indented, 0, strlen(indented));
  if (is_writable(error))
    (*error)->message[(*error)->length - strlen(indented)] = '\n';
}

/* The length of the text that the format makes up to `end`, or -1. */
__attribute__((format(printf, 1, 0))) static int length_before(const char *format, const char *end,
                                                               va_list arguments) {
  char *start = calloc((size_t)(end - format) + 1, 1);
  if (start)
    memcpy(start, format, (size_t)(end - format));
  va_list copy;
  va_copy(copy, arguments);
  int length = start ? vsnprintf(NULL, 0, start, copy) : -1;
  va_end(copy);
  free(start);
  return length;
}

/* Each '%s' of the format, in those quotes, becomes a GRAFT_PART_NAME. */
__attribute__((format(printf, 2, 0))) static void append(graft_error **error, const char *format,
                                                         va_list arguments) {
  if (!is_writable(error))
    return;
  va_list copy;
  va_copy(copy, arguments);
  int length = vsnprintf(NULL, 0, format, copy);
  va_end(copy);
  char *text = length < 0 ? NULL : malloc((size_t)length + 1);
  if (!text) {
    replace_with_no_memory(error);
    return;
  }
  va_copy(copy, arguments);
  vsnprintf(text, (size_t)length + 1, format, copy);
  va_end(copy);
  size_t done = 0;
  for (const char *quote = format; (quote = strstr(quote, "'%s'")); quote += strlen("'%s'")) {
    int start = length_before(format, quote + strlen("'"), arguments);
    int end = length_before(format, quote + strlen("'%s"), arguments);
    if (start < 0 || end < 0)
      break;
    append_escaped(error, text, done, (size_t)start);
    append_part(error, GRAFT_PART_NAME, text, (size_t)start, (size_t)end);
    done = (size_t)end;
  }
  append_escaped(error, text, done, (size_t)length);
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
  append(error, format, arguments);
  va_end(arguments);
  return false;
}

bool error_from_errno(graft_error **error, const char *format, ...) {
  int cause = errno;
  if (!begin(error, cause == ENOMEM ? GRAFT_ERROR_NO_MEMORY : GRAFT_ERROR_SYSTEM))
    return false;
  va_list arguments;
  va_start(arguments, format);
  append(error, format, arguments);
  va_end(arguments);
  return error_append(error, ": %s", strerror(cause));
}

__attribute__((format(printf, 2, 0))) bool
error_append_list(graft_error **error, const char *format, va_list arguments) {
  append(error, format, arguments);
  return false;
}

bool error_append(graft_error **error, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  append(error, format, arguments);
  va_end(arguments);
  return false;
}

bool error_hint(graft_error **error, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  start_hint(error);
  append(error, format, arguments);
  va_end(arguments);
  return false;
}

bool error_append_part(graft_error **error, graft_error_part_kind kind, const char *text) {
  append_part(error, kind, text, 0, strlen(text));
  return false;
}

void error_note_static_tls(graft_error **error, uint64_t bytes, uint64_t alignment) {
  if (!is_writable(error))
    return;
  (*error)->tls_bytes = bytes;
  (*error)->tls_alignment = alignment;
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

bool graft_error_get_part(const graft_error *error, size_t index, graft_error_part *part) {
  if (!error || index >= error->part_count)
    return false;
  options_write(part, &error->parts[index], sizeof *part);
  return true;
}

bool graft_error_get_static_tls(const graft_error *error, uint64_t *bytes, uint64_t *alignment) {
  if (graft_error_kind_of(error) != GRAFT_ERROR_STATIC_TLS || !error->tls_bytes)
    return false;
  *bytes = error->tls_bytes;
  *alignment = error->tls_alignment;
  return true;
}

void graft_error_free(graft_error *error) {
  if (!error || error == &no_memory)
    return;
  free(error->message);
  free(error->parts);
  free(error);
}
