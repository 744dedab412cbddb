/* Building a graft_error. `error` may be NULL, and the first error set in it stays. */
#ifndef GRAFT_BASE_ERROR_H
#define GRAFT_BASE_ERROR_H

#include <graft/error.h>
#include <stdarg.h>

#define PRINTF_LIKE(format_index)                                                                  \
  __attribute__((cold, format(printf, format_index, format_index + 1)))

/* Every public call starts with this. */
static inline void error_reset(graft_error **error) {
  if (error)
    *error = NULL;
}

/* These return false, so that a caller can fail in one statement. They escape every control
 * character, so names from an input are safe as arguments and only error_hint starts a line. */
PRINTF_LIKE(3) bool error_set(graft_error **error, graft_error_kind kind, const char *format, ...);
PRINTF_LIKE(2) bool error_append(graft_error **error, const char *format, ...);
PRINTF_LIKE(2) bool error_hint(graft_error **error, const char *format, ...);
bool error_append_list(graft_error **error, const char *format, va_list arguments);

/* Appends words that a host may replace with its own. A name needs no such call: whatever a format
 * above writes as '%s', in those quotes, is a GRAFT_PART_NAME. */
bool error_append_part(graft_error **error, graft_error_part_kind kind, const char *text);

/* Stores what graft_error_get_static_tls will return. */
void error_note_static_tls(graft_error **error, uint64_t bytes, uint64_t alignment);

/* A GRAFT_ERROR_SYSTEM that ends with the meaning of errno. */
PRINTF_LIKE(2) bool error_from_errno(graft_error **error, const char *format, ...);

bool error_no_memory(graft_error **error);

/* C0 controls and DEL, and C1 controls in UTF-8: all of them can drive a terminal. */
bool is_control_character(const char *string, size_t at);

/* Hands `from` over to `error`, or frees it if nobody wants it. */
bool error_move(graft_error **error, graft_error *from);

#endif
