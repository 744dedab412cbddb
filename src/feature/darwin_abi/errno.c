/* errno under macOS's numbers.
 *
 * There is one errno, this system's own, so that an error set on either side of a call is seen on
 * the other. The two systems agree on the numbers from 1 to 34, except 11. So every function that
 * can fail with any other number has a shim, which translates the number where it is set. */
#include "feature/darwin_abi/streams.h"

#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>
#include <utime.h>
#include <wchar.h>

static const struct darwin_constant different_numbers[] = {
    {11, EDEADLK},
    {35, EAGAIN},
    {36, EINPROGRESS},
    {37, EALREADY},
    {38, ENOTSOCK},
    {39, EDESTADDRREQ},
    {40, EMSGSIZE},
    {41, EPROTOTYPE},
    {42, ENOPROTOOPT},
    {43, EPROTONOSUPPORT},
    {44, ESOCKTNOSUPPORT},
    {45, ENOTSUP},
    {46, EPFNOSUPPORT},
    {47, EAFNOSUPPORT},
    {48, EADDRINUSE},
    {49, EADDRNOTAVAIL},
    {50, ENETDOWN},
    {51, ENETUNREACH},
    {52, ENETRESET},
    {53, ECONNABORTED},
    {54, ECONNRESET},
    {55, ENOBUFS},
    {56, EISCONN},
    {57, ENOTCONN},
    {58, ESHUTDOWN},
    {59, ETOOMANYREFS},
    {60, ETIMEDOUT},
    {61, ECONNREFUSED},
    {62, ELOOP},
    {63, ENAMETOOLONG},
    {64, EHOSTDOWN},
    {65, EHOSTUNREACH},
    {66, ENOTEMPTY},
    {68, EUSERS},
    {69, EDQUOT},
    {70, ESTALE},
    {71, EREMOTE},
    {77, ENOLCK},
    {78, ENOSYS},
    {84, EOVERFLOW},
    {89, ECANCELED},
    {90, EIDRM},
    {91, ENOMSG},
    {92, EILSEQ},
    {94, EBADMSG},
    {95, EMULTIHOP},
    {96, ENODATA},
    {97, ENOLINK},
    {98, ENOSR},
    {99, ENOSTR},
    {100, EPROTO},
    {101, ETIME},
    {104, ENOTRECOVERABLE},
    {105, EOWNERDEAD},
    {102, EOPNOTSUPP},
};

static bool is_shared(int number) {
  return number <= ERANGE && number != EAGAIN;
}

int darwin_errno_from_host(int number) {
  if (is_shared(number))
    return number;
  for (size_t i = 0; i < COUNT_OF(different_numbers); i++)
    if (different_numbers[i].host == number)
      return different_numbers[i].darwin;
  return EIO; /* macOS has no such error */
}

/* NULL if this system has no such error. */
static const char *description_of(int number) {
  bool is_known =
      is_shared(number) || darwin_find_constant(DARWIN_TABLE(different_numbers), number, &number);
  return is_known ? strerror(number) : NULL;
}

static int darwin_strerror_r(int number, char *buffer, size_t size) {
  const char *text = description_of(number);
  if (!text) {
    (void)snprintf(buffer, size, "Unknown error: %d", number);
    return EINVAL;
  }
  return (size_t)snprintf(buffer, size, "%s", text) < size ? 0 : ERANGE;
}

static const char *darwin_strerror(int number) {
  static _Thread_local char unknown[sizeof "Unknown error: -2147483648"];
  const char *text = description_of(number);
  if (!text)
    darwin_strerror_r(number, unknown, sizeof unknown);
  return text ? text : unknown;
}

static FILE *error_stream(void) {
  return darwin_stream_begin(darwin_standard_stream(STDERR_FILENO));
}

static void darwin_perror(const char *prefix) {
  int number = errno;
  bool has_prefix = prefix && *prefix;
  (void)fprintf(error_stream(), "%s%s%s\n", has_prefix ? prefix : "", has_prefix ? ": " : "",
                darwin_strerror(number));
  errno = number;
}

/* err.h's functions, which describe errno. */
__attribute__((format(printf, 1, 0))) static void darwin_vwarn(const char *format, va_list list) {
  int number = errno;
  (void)fprintf(error_stream(), "%s: ", program_invocation_short_name);
  if (format) {
    (void)vfprintf(error_stream(), format, list);
    (void)fputs(": ", error_stream());
  }
  errno = number;
  darwin_perror(NULL);
}

__attribute__((format(printf, 1, 2))) static void darwin_warn(const char *format, ...) {
  va_list list;
  va_start(list, format);
  darwin_vwarn(format, list);
  va_end(list);
}

__attribute__((format(printf, 2, 0))) static void darwin_verr(int status, const char *format,
                                                              va_list list) {
  darwin_vwarn(format, list);
  exit(status);
}

__attribute__((format(printf, 2, 3))) static void darwin_err(int status, const char *format, ...) {
  va_list list;
  va_start(list, format);
  darwin_verr(status, format, list);
  va_end(list);
}

/* These differ in nothing but errno. All their arguments and results travel in integer registers,
 * so one signature can stand for them all. */
/* clang-format off */
#define SAME_BUT_FOR_ERRNO(X) \
  X(access) X(chdir) X(chmod) X(chown) X(close) X(creat) X(dup) X(dup2) X(execv) X(execve) \
  X(execvp) X(fchdir) X(fchmod) X(fchown) X(fdopen) X(flock) X(fmemopen) X(fork) X(fsync) \
  X(ftruncate) X(getcwd) X(getentropy) X(gethostname) X(gmtime) X(gmtime_r) X(isatty) X(lchown) \
  X(link) X(localtime) X(localtime_r) X(mblen) X(mbrlen) X(mbrtowc) X(mbsnrtowcs) X(mbsrtowcs) \
  X(mbstowcs) X(mbtowc) X(mkdir) X(mkdtemp) X(mkfifo) X(mkstemp) X(mkstemps) X(mktime) X(mlock) \
  X(mprotect) X(munlock) X(munmap) X(open_memstream) X(pipe) X(popen) X(pread) X(pwrite) X(read) \
  X(readlink) X(readv) X(remove) X(rename) X(rmdir) X(symlink) X(timegm) X(tmpfile) X(truncate) \
  X(ttyname) X(unlink) X(utime) X(wcrtomb) X(wcsnrtombs) X(wcsrtombs) X(wcstombs) X(wctomb) \
  X(write) X(writev)
/* clang-format on */

typedef long any_call(long, long, long, long, long);

__attribute__((noinline)) long darwin_forward(long a, long b, long c, long d, long e,
                                              const void *function) {
  int before = darwin_errno_begin();
  long result = ((any_call *)function)(a, b, c, d, e);
  darwin_errno_end(before);
  return result;
}

#define DEFINE_FORWARDER(name)                                                                     \
  static long darwin_##name(long a, long b, long c, long d, long e) {                              \
    return darwin_forward(a, b, c, d, e, (const void *)(name));                                    \
  }
SAME_BUT_FOR_ERRNO(DEFINE_FORWARDER) /* NOLINT(bugprone-unsafe-functions): the caller chose them */

#define LIST_FORWARDER(name) DARWIN_SHIM(name),
const struct darwin_shim darwin_errno_shims[] = {
    DARWIN_SHIM(err),        DARWIN_SHIM(verr),
    DARWIN_SHIM(warn),       DARWIN_SHIM(vwarn),
    DARWIN_SHIM(perror),     DARWIN_SHIM(strerror),
    DARWIN_SHIM(strerror_r), SAME_BUT_FOR_ERRNO(LIST_FORWARDER){0},
};
