/* macOS's stdio. A FILE is opaque, so it is this system's. */
#include "feature/darwin_abi/shims.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdio_ext.h>
#include <wchar.h>

/* Defines the va_list form of a formatting function, and the variadic form on top of it. The
 * parameters end with `format`. */
#define UNWRAP(...) __VA_ARGS__
#define FORMATTER(name, parameters, arguments)                                                     \
  static int darwin_v##name(UNWRAP parameters, va_list list) {                                     \
    int before = darwin_errno_begin();                                                             \
    int result = v##name(UNWRAP arguments, list);                                                  \
    darwin_errno_end(before);                                                                      \
    return result;                                                                                 \
  }                                                                                                \
  static int darwin_##name(UNWRAP parameters, ...) {                                               \
    va_list list;                                                                                  \
    va_start(list, format);                                                                        \
    int result = darwin_v##name(UNWRAP arguments, list);                                           \
    va_end(list);                                                                                  \
    return result;                                                                                 \
  }

#pragma GCC diagnostic ignored "-Wformat-nonliteral"
#pragma GCC diagnostic ignored "-Wmissing-format-attribute"
FORMATTER(printf, (const char *format), (format))
FORMATTER(fprintf, (FILE * file, const char *format), (file, format))
FORMATTER(dprintf, (int file, const char *format), (file, format))
FORMATTER(sprintf, (char *text, const char *format), (text, format))
FORMATTER(snprintf, (char *text, size_t size, const char *format), (text, size, format))
FORMATTER(asprintf, (char **text, const char *format), (text, format))
FORMATTER(wprintf, (const wchar_t *format), (format))
FORMATTER(fwprintf, (FILE * file, const wchar_t *format), (file, format))
FORMATTER(swprintf, (wchar_t * text, size_t size, const wchar_t *format), (text, size, format))
FORMATTER(scanf, (const char *format), (format))
FORMATTER(fscanf, (FILE * file, const char *format), (file, format))
FORMATTER(sscanf, (const char *text, const char *format), (text, format))

/* With "a+", macOS starts reading at the end of the file, and glibc at its start. */
static FILE *finish_opening(FILE *file, const char *mode, int errno_before) {
  if (file && mode[0] == 'a')
    (void)fseeko(file, 0, SEEK_END);
  errno = file ? errno_before : darwin_errno_from_host(errno);
  return file;
}

static FILE *darwin_fopen(const char *path, const char *mode) {
  int before = errno;
  return finish_opening(fopen(path, mode), mode, before);
}

static FILE *darwin_freopen(const char *path, const char *mode, FILE *file) {
  int before = errno;
  return finish_opening(freopen(path, mode, file), mode, before);
}

static void darwin_setbuf(FILE *file, char *buffer) {
  enum {
    DARWIN_BUFSIZ = 1024
  };
  (void)setvbuf(file, buffer, buffer ? _IOFBF : _IONBF, DARWIN_BUFSIZ);
}

/* An fpos_t is a plain offset. */
static int darwin_fgetpos(FILE *file, int64_t *position) {
  *position = darwin_result(ftello(file));
  return *position < 0 ? -1 : 0;
}

static int darwin_fsetpos(FILE *file, const int64_t *position) {
  return (int)darwin_result(fseeko(file, *position, SEEK_SET));
}

static int darwin_fpurge(FILE *file) {
  __fpurge(file);
  return 0;
}

#define FORMATTER_SHIMS(name) DARWIN_SHIM(name), DARWIN_SHIM(v##name)
const struct darwin_shim darwin_stdio_shims[] = {
    FORMATTER_SHIMS(printf),
    FORMATTER_SHIMS(fprintf),
    FORMATTER_SHIMS(dprintf),
    FORMATTER_SHIMS(sprintf),
    FORMATTER_SHIMS(snprintf),
    FORMATTER_SHIMS(asprintf),
    FORMATTER_SHIMS(wprintf),
    FORMATTER_SHIMS(fwprintf),
    FORMATTER_SHIMS(swprintf),
    FORMATTER_SHIMS(scanf),
    FORMATTER_SHIMS(fscanf),
    FORMATTER_SHIMS(sscanf),
    DARWIN_SHIM(fopen),
    DARWIN_SHIM(freopen),
    DARWIN_SHIM(setbuf),
    DARWIN_SHIM(fgetpos),
    DARWIN_SHIM(fsetpos),
    DARWIN_SHIM(fpurge),
    {0},
};
