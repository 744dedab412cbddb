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

/* Calls a v form that takes `count` arguments before its va_list. If `has_stream`, the first is a
 * stream of either kind. All of them travel in integer registers, so one type stands for them. */
__attribute__((noinline)) static int format_with(const void *function, bool has_stream, int count,
                                                 long a, long b, long c, va_list list) {
  void *stream = has_stream ? (void *)a : NULL;
  if (has_stream)
    a = (long)darwin_stream_begin(stream);
  int before = darwin_errno_begin();
  int result = count == 2 ? ((int (*)(long, long, va_list))function)(a, b, list)
                          : ((int (*)(long, long, long, va_list))function)(a, b, c, list);
  darwin_errno_end(before);
  darwin_stream_end(stream);
  return result;
}

/* Each defines both forms of a function. */
#define FOR_STANDARD_STREAM(name, descriptor)                                                      \
  static int darwin_v##name(long format, va_list list) {                                           \
    return format_with((const void *)vf##name, true, 2, (long)darwin_standard_stream(descriptor),  \
                       format, 0, list);                                                           \
  }                                                                                                \
  VARIADIC(name, (long format), (format))
#define WITH_TARGET(name, has_stream)                                                              \
  static int darwin_v##name(long target, long format, va_list list) {                              \
    return format_with((const void *)v##name, has_stream, 2, target, format, 0, list);             \
  }                                                                                                \
  VARIADIC(name, (long target, long format), (target, format))
#define WITH_SIZE(name)                                                                            \
  static int darwin_v##name(long text, long size, long format, va_list list) {                     \
    return format_with((const void *)v##name, false, 3, text, size, format, list);                 \
  }                                                                                                \
  VARIADIC(name, (long text, long size, long format), (text, size, format))

FOR_STANDARD_STREAM(printf, STDOUT_FILENO)
FOR_STANDARD_STREAM(wprintf, STDOUT_FILENO)
FOR_STANDARD_STREAM(scanf, STDIN_FILENO)
FOR_STANDARD_STREAM(wscanf, STDIN_FILENO)
WITH_TARGET(fprintf, true)
WITH_TARGET(fwprintf, true)
WITH_TARGET(fscanf, true)
WITH_TARGET(fwscanf, true)
WITH_TARGET(dprintf, false)
WITH_TARGET(sprintf, false)
WITH_TARGET(asprintf, false)
WITH_TARGET(sscanf, false)
WITH_TARGET(swscanf, false)
WITH_SIZE(snprintf)
WITH_SIZE(swprintf)

static int darwin_puts(const char *text) {
  return darwin_printf((long)"%s\n", text) < 0 ? EOF : '\n';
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
