/* String, memory and other functions that macOS has and glibc lacks, or has in another shape. */
#include "feature/darwin_abi/shims.h"

#include <libgen.h>
#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <unistd.h>

/* glibc's, which its headers declare only for some builds. */
_Noreturn void report_overflow(void) __asm__("__chk_fail");
_Noreturn void report_assertion(const char *condition, const char *file, unsigned line,
                                const char *function) __asm__("__assert_fail");

static void darwin_assert_rtn(const char *function, const char *file, int line,
                              const char *condition) {
  report_assertion(condition, file, (unsigned)line, function);
}

/* ---- Strings ---- */

static size_t darwin_strlcpy(char *to, const char *from, size_t size) {
  size_t length = strlen(from);
  if (size)
    *(char *)mempcpy(to, from, min_u64(length, size - 1)) = '\0';
  return length;
}

static size_t darwin_strlcat(char *to, const char *from, size_t size) {
  size_t used = strnlen(to, size);
  return used + darwin_strlcpy(to + used, from, size - used);
}

static size_t checked_size(size_t size, size_t room) {
  if (size > room)
    report_overflow();
  return size;
}

static size_t darwin_strlcpy_chk(char *to, const char *from, size_t size, size_t room) {
  return darwin_strlcpy(to, from, checked_size(size, room));
}

static size_t darwin_strlcat_chk(char *to, const char *from, size_t size, size_t room) {
  return darwin_strlcat(to, from, checked_size(size, room));
}

static void *darwin_memccpy_chk(void *to, const void *from, int last, size_t size, size_t room) {
  return memccpy(to, from, last, checked_size(size, room));
}

static char *darwin_strnstr(const char *text, const char *wanted, size_t size) {
  return memmem(text, strnlen(text, size), wanted, strlen(wanted));
}

static int darwin_memset_s(void *memory, size_t room, int value, size_t size) {
  if (!memory)
    return EINVAL;
  if (room > SIZE_MAX / 2)
    return E2BIG;
  memset(memory, value, min_u64(size, room));
  return size > SIZE_MAX / 2 ? E2BIG : size > room ? darwin_errno_from_host(EOVERFLOW) : 0;
}

static int darwin_timingsafe_bcmp(const volatile uint8_t *a, const volatile uint8_t *b,
                                  size_t size) {
  unsigned difference = 0;
  for (size_t i = 0; i < size; i++)
    difference |= a[i] ^ b[i];
  return difference != 0;
}

/* Unlike this system's, these leave their argument alone. */
static char *path_part(char *(*split)(char *), const char *path, char buffer[DARWIN_PATH_MAX]) {
  if (darwin_strlcpy(buffer, path ? path : "", DARWIN_PATH_MAX) < DARWIN_PATH_MAX)
    return split(buffer);
  darwin_fail(ENAMETOOLONG);
  return NULL;
}

static char *darwin_basename(const char *path) {
  static char buffer[DARWIN_PATH_MAX];
  return path_part(basename, path, buffer);
}

static char *darwin_dirname(const char *path) {
  static char buffer[DARWIN_PATH_MAX];
  return path_part(dirname, path, buffer);
}

/* ---- stdlib ---- */

static void *darwin_reallocf(void *memory, size_t size) {
  void *moved = realloc(memory, max_u64(size, 1));
  if (!moved)
    free(memory);
  return moved;
}

struct comparison {
  int (*compare)(void *context, const void *a, const void *b);
  void *context;
};

static int compare_with_context_first(const void *a, const void *b, void *argument) {
  const struct comparison *comparison = argument;
  return comparison->compare(comparison->context, a, b);
}

static void darwin_qsort_r(void *items, size_t count, size_t size, void *context,
                           int (*compare)(void *, const void *, const void *)) {
  qsort_r(items, count, size, compare_with_context_first, &(struct comparison){compare, context});
}

static char ***darwin_NSGetEnviron(void) {
  return &environ;
}

static const char *darwin_getprogname(void) {
  return program_invocation_short_name;
}

/* ---- Numbers ---- */

#define DARWIN_CLASS_OF(value) __builtin_fpclassify(1, 2, 4, 5, 3, value)

static int darwin_fpclassifyf(float value) {
  return DARWIN_CLASS_OF(value);
}

static int darwin_fpclassifyd(double value) {
  return DARWIN_CLASS_OF(value);
}

static int darwin_fpclassifyl(long double value) {
  return DARWIN_CLASS_OF(value);
}

/* For zero and NaN macOS returns INT_MIN, and glibc's result depends on the processor. */
static int darwin_ilogb(double value) {
  int exponent = 0;
  if (value == 0 || isnan(value))
    return INT_MIN;
  if (isinf(value))
    return INT_MAX;
  (void)frexp(value, &exponent);
  return exponent - 1;
}

static int darwin_ilogbf(float value) {
  return darwin_ilogb(value);
}

/* The macro math_errhandling calls this. macOS's mathematics raises exceptions, and sets no errno.
 */
static int darwin_math_errhandling(void) {
  return MATH_ERREXCEPT;
}

static int darwin_flsl(unsigned long value) {
  return value ? 64 - __builtin_clzl(value) : 0;
}

static int darwin_fls(unsigned value) {
  return darwin_flsl(value);
}

/* FD_SET asks this before it touches the set. */
static int darwin_check_fd_set_overflow(int file, const void *set, int is_unlimited) {
  (void)set;
  return file >= 0 && (is_unlimited || file < FD_SETSIZE);
}

const struct darwin_shim darwin_library_shims[] = {
    DARWIN_RESERVED_SHIM(assert_rtn),
    DARWIN_SHIM(strlcpy),
    DARWIN_SHIM(strlcat),
    DARWIN_RESERVED_SHIM(strlcpy_chk),
    DARWIN_RESERVED_SHIM(strlcat_chk),
    DARWIN_RESERVED_SHIM(memccpy_chk),
    DARWIN_SHIM(strnstr),
    DARWIN_SHIM(memset_s),
    DARWIN_SHIM(timingsafe_bcmp),
    DARWIN_SHIM(basename),
    DARWIN_SHIM(dirname),
    DARWIN_SHIM(reallocf),
    DARWIN_SHIM(qsort_r),
    DARWIN_SHIM_AS("_NSGetEnviron", darwin_NSGetEnviron),
    DARWIN_SHIM(getprogname),
    DARWIN_RESERVED_SHIM(fpclassifyf),
    DARWIN_RESERVED_SHIM(fpclassifyd),
    DARWIN_RESERVED_SHIM(fpclassifyl),
    DARWIN_SHIM(ilogb),
    DARWIN_SHIM(ilogbf),
    DARWIN_RESERVED_SHIM(math_errhandling),
    DARWIN_SHIM(fls),
    DARWIN_SHIM(flsl),
    DARWIN_SHIM_AS("flsll", darwin_flsl),
    DARWIN_SHIM_AS("__darwin_check_fd_set_overflow", darwin_check_fd_set_overflow),
    {0},
};
