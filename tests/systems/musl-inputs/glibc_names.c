/* What a C++ runtime that was built against glibc's headers needs besides musl. */
#include <stdarg.h>
#include <stdio.h>

/* NOLINTBEGIN(bugprone-reserved-identifier) */
char __libc_single_threaded;

int __fprintf_chk(FILE *stream, int level, const char *format, ...) {
  (void)level;
  va_list arguments;
  va_start(arguments, format);
  int length = vfprintf(stream, format, arguments);
  va_end(arguments);
  return length;
}
/* NOLINTEND(bugprone-reserved-identifier) */
