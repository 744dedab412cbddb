/* macOS's stdio, on this system's streams. */
#include "feature/darwin_abi/streams.h"

#include <stdarg.h>
#include <stdio_ext.h>
#include <unistd.h>
#include <wchar.h>

/* ---- Functions that differ only in errno and in the kind of stream ---- */

/* Each has the position of its stream among its arguments. */
/* clang-format off */
#define TAKES_A_STREAM(X) \
  X(clearerr, 0) X(feof, 0) X(ferror, 0) X(fflush, 0) X(fgets, 2) X(fgetwc, 0) X(fgetws, 2) \
  X(fileno, 0) X(flockfile, 0) X(fputs, 1) X(fputwc, 1) X(fputws, 1) X(fread, 3) X(fseek, 0) \
  X(fseeko, 0) X(ftell, 0) X(ftello, 0) X(fwrite, 3) X(getdelim, 3) X(getline, 2) X(rewind, 0) \
  X(setvbuf, 0) X(ungetc, 1) X(ungetwc, 1)
/* clang-format on */

__attribute__((noinline)) static long forward(const void *function, int position, long a, long b,
                                              long c, long d) {
  long arguments[] = {a, b, c, d};
  void *stream = (void *)arguments[position];
  arguments[position] = (long)darwin_stream_begin(stream);
  long result = darwin_forward(arguments[0], arguments[1], arguments[2], arguments[3], 0, function);
  darwin_stream_end(stream);
  return result;
}

#define DEFINE_FORWARDER(name, position)                                                           \
  static long darwin_##name(long a, long b, long c, long d) {                                      \
    return forward((const void *)(name), position, a, b, c, d);                                    \
  }
TAKES_A_STREAM(DEFINE_FORWARDER) /* NOLINT(bugprone-unsafe-functions): the caller chose them */

int darwin_fgetc(void *stream) {
  return (int)forward((const void *)fgetc, 0, (long)stream, 0, 0, 0);
}

int darwin_fputc(int character, void *stream) {
  return (int)forward((const void *)fputc, 1, character, (long)stream, 0, 0);
}

/* darwin_stream_end would wait for the lock, which the caller of these two does not hold. */
static int darwin_ftrylockfile(void *stream) {
  return ftrylockfile(darwin_stream_begin(stream));
}

static void darwin_funlockfile(void *stream) {
  funlockfile(darwin_stream_begin(stream));
}

static long darwin_fclose(void *stream) {
  return darwin_result(fclose(darwin_stream_release(stream)));
}

/* ---- The standard streams ---- */

static int darwin_getchar(void) {
  return darwin_fgetc(darwin_standard_stream(STDIN_FILENO));
}

static int darwin_putchar(int character) {
  return darwin_fputc(character, darwin_standard_stream(STDOUT_FILENO));
}

/* ---- Formatting ---- */

#pragma GCC diagnostic ignored "-Wformat-nonliteral"
#pragma GCC diagnostic ignored "-Wmissing-format-attribute"

/* Defines the variadic form of a function on top of its va_list form. The parameters end with
 * `format`. */
#define UNWRAP(...) __VA_ARGS__
#define VARIADIC(name, parameters, arguments)                                                      \
  static int darwin_##name(UNWRAP parameters, ...) {                                               \
    va_list list;                                                                                  \
    va_start(list, format);                                                                        \
    int result = darwin_v##name(UNWRAP arguments, list);                                           \
    va_end(list);                                                                                  \
    return result;                                                                                 \
  }

/* Defines both forms. `call` may use the parameters, `list`, and `file`, which is this system's
 * stream for `stream`. */
#define FORMATTER(name, parameters, arguments, stream, call)                                       \
  static int darwin_v##name(UNWRAP parameters, va_list list) {                                     \
    void *used = stream;                                                                           \
    __attribute__((unused)) FILE *file = darwin_stream_begin(used);                                \
    int before = darwin_errno_begin();                                                             \
    int result = call;                                                                             \
    darwin_errno_end(before);                                                                      \
    darwin_stream_end(used);                                                                       \
    return result;                                                                                 \
  }                                                                                                \
  VARIADIC(name, parameters, arguments)

#define INPUT darwin_standard_stream(STDIN_FILENO)
#define OUTPUT darwin_standard_stream(STDOUT_FILENO)

FORMATTER(printf, (const char *format), (format), OUTPUT, vfprintf(file, format, list))
FORMATTER(wprintf, (const wchar_t *format), (format), OUTPUT, vfwprintf(file, format, list))
FORMATTER(scanf, (const char *format), (format), INPUT, vfscanf(file, format, list))
FORMATTER(wscanf, (const wchar_t *format), (format), INPUT, vfwscanf(file, format, list))
FORMATTER(fprintf, (void *stream, const char *format), (stream, format), stream,
          vfprintf(file, format, list))
FORMATTER(fwprintf, (void *stream, const wchar_t *format), (stream, format), stream,
          vfwprintf(file, format, list))
FORMATTER(fscanf, (void *stream, const char *format), (stream, format), stream,
          vfscanf(file, format, list))
FORMATTER(fwscanf, (void *stream, const wchar_t *format), (stream, format), stream,
          vfwscanf(file, format, list))
FORMATTER(dprintf, (int descriptor, const char *format), (descriptor, format), NULL,
          vdprintf(descriptor, format, list))
FORMATTER(sprintf, (char *text, const char *format), (text, format), NULL,
          vsprintf(text, format, list))
FORMATTER(snprintf, (char *text, size_t size, const char *format), (text, size, format), NULL,
          vsnprintf(text, size, format, list))
FORMATTER(asprintf, (char **text, const char *format), (text, format), NULL,
          vasprintf(text, format, list))
FORMATTER(swprintf, (wchar_t * text, size_t size, const wchar_t *format), (text, size, format),
          NULL, vswprintf(text, size, format, list))
FORMATTER(sscanf, (const char *text, const char *format), (text, format), NULL,
          vsscanf(text, format, list))
FORMATTER(swscanf, (const wchar_t *text, const wchar_t *format), (text, format), NULL,
          vswscanf(text, format, list))

static int darwin_puts(const char *text) {
  return darwin_printf("%s\n", text) < 0 ? EOF : '\n';
}

/* ---- Opening, and the rest ---- */

/* With "a+", macOS starts reading at the end of the file, and glibc at its start. */
static FILE *finish_opening(FILE *file, const char *mode, int errno_before) {
  if (file && mode[0] == 'a')
    (void)fseeko(file, 0, SEEK_END);
  errno = file ? errno_before : darwin_errno_from_host(errno);
  return file;
}

FILE *darwin_fopen(const char *path, const char *mode) {
  int before = errno;
  return finish_opening(fopen(path, mode), mode, before);
}

/* glibc keeps the stream's descriptor, as a wrapper needs. */
static void *darwin_freopen(const char *path, const char *mode, void *stream) {
  int before = errno;
  if (!finish_opening(freopen(path, mode, darwin_stream_begin(stream)), mode, before))
    return NULL;
  darwin_stream_end(stream);
  return stream;
}

static void darwin_setbuffer(void *stream, char *buffer, int size) {
  (void)setvbuf(darwin_stream_begin(stream), buffer, buffer ? _IOFBF : _IONBF, (size_t)size);
}

static void darwin_setbuf(void *stream, char *buffer) {
  enum {
    DARWIN_BUFSIZ = 1024
  };
  darwin_setbuffer(stream, buffer, DARWIN_BUFSIZ);
}

static int darwin_setlinebuf(void *stream) {
  return setvbuf(darwin_stream_begin(stream), NULL, _IOLBF, 0);
}

/* An fpos_t is a plain offset. */
static int darwin_fgetpos(void *stream, int64_t *position) {
  *position = darwin_ftello((long)stream, 0, 0, 0);
  return *position < 0 ? -1 : 0;
}

static int darwin_fsetpos(void *stream, const int64_t *position) {
  return (int)darwin_fseeko((long)stream, *position, SEEK_SET, 0);
}

static int darwin_fpurge(void *stream) {
  __fpurge(darwin_stream_begin(stream));
  return 0;
}

#define LIST_FORWARDER(name, position) DARWIN_SHIM(name),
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
    FORMATTER_SHIMS(wscanf),
    FORMATTER_SHIMS(fwscanf),
    FORMATTER_SHIMS(swscanf),
    DARWIN_SHIM(fgetc),
    DARWIN_SHIM_AS("getc", darwin_fgetc),
    DARWIN_SHIM_AS("getc_unlocked", darwin_fgetc),
    DARWIN_SHIM_AS("getwc", darwin_fgetwc),
    DARWIN_SHIM(getchar),
    DARWIN_SHIM_AS("getchar_unlocked", darwin_getchar),
    DARWIN_SHIM(fputc),
    DARWIN_SHIM_AS("putc", darwin_fputc),
    DARWIN_SHIM_AS("putc_unlocked", darwin_fputc),
    DARWIN_SHIM_AS("putwc", darwin_fputwc),
    DARWIN_SHIM(putchar),
    DARWIN_SHIM_AS("putchar_unlocked", darwin_putchar),
    DARWIN_SHIM(puts),
    DARWIN_SHIM_AS("feof_unlocked", darwin_feof),
    DARWIN_SHIM_AS("ferror_unlocked", darwin_ferror),
    DARWIN_SHIM_AS("clearerr_unlocked", darwin_clearerr),
    DARWIN_SHIM_AS("fileno_unlocked", darwin_fileno),
    DARWIN_SHIM(ftrylockfile),
    DARWIN_SHIM(funlockfile),
    DARWIN_SHIM(fopen),
    DARWIN_SHIM(freopen),
    DARWIN_SHIM(fclose),
    DARWIN_SHIM(setbuf),
    DARWIN_SHIM(setbuffer),
    DARWIN_SHIM(setlinebuf),
    DARWIN_SHIM(fgetpos),
    DARWIN_SHIM(fsetpos),
    DARWIN_SHIM(fpurge),
    TAKES_A_STREAM(LIST_FORWARDER){0},
};
