/* Variadic calls, va_list and long double, which Apple passes its own way on arm64. */
#include <err.h>
#include <fcntl.h>
#include <limits.h>
#include <locale.h>
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>
#include <wchar.h>

__attribute__((format(printf, 1, 2))) static void twice(const char *format, ...) {
  char text[64];
  va_list list;
  va_list again;
  va_start(list, format);
  va_copy(again, list);
  vsnprintf(text, sizeof text, format, list);
  fputs(text, stdout);
  vfprintf(stdout, format, again);
  va_end(again);
  va_end(list);
}

static void print_and_scan(void) {
  printf("%d %s %c %ld %g %hhd %g %d %d %d %d %d %g %s\n", 1, "two", '3', 4L, 5.5, 6, 7.5F, 8, 9,
         10, 11, 12, 13.25, "end");
  printf("%2$s %1$d\n", 1, "second");
  printf("%*.*Lf %%Lf %d %Lg\n", 8, 2, 1.25L, 7, 0.5L);
  twice("%d %Lg %s\n", -1, 2.5L, "listed");
  char text[32];
  sprintf(text, "%d-%g", 1, 2.5);
  snprintf(text + 5, sizeof text - 5, "-%s", "3");
  fprintf(stdout, "%s\n", text);
  char *allocated;
  if (asprintf(&allocated, "%x %Lg", 255, 3.5L) > 0)
    puts(allocated);
  free(allocated);

  int number;
  long double wide[2] = {0, 9};
  char word[8];
  int count = sscanf("7 L%L] 1.5", "%d %7[]%Lf] %Lf", &number, word, wide);
  printf("%d: %d %s %Lg %Lg\n", count, number, word, wide[0], wide[1]);
  wchar_t letters[32];
  swprintf(letters, 32, L"%d %Lg %s", 5, 0.25L, "wide");
  count = swscanf(letters, L"%d %Lf", &number, wide);
  printf("%ls: %d %d %Lg\n", letters, count, number, wide[0]);
  fflush(stdout);
  dprintf(STDOUT_FILENO, "%s %d\n", "descriptor", 1);
}

static void use_files(void) {
  struct stat status;
  umask(0);
  unlink("created");
  int file = open("created", O_CREAT | O_WRONLY, 0641);
  fstat(file, &status);
  printf("%o %d", status.st_mode & 0777, fcntl(file, F_DUPFD, 30));
  fcntl(file, F_SETFD, FD_CLOEXEC);
  unlink("created");
  close(openat(AT_FDCWD, "created", O_CREAT | O_WRONLY, 0614));
  stat("created", &status);
  printf(" %d %o\n", fcntl(file, F_GETFD), status.st_mode & 0777);
}

int main(void) {
  print_and_scan();
  use_files();
  volatile long double two = strtold("2", NULL);
  volatile double zero = 0;
  printf("%.6Lf %Lg %d %d\n", powl(two, 0.5L), fmodl(7, two), ilogb(zero) == FP_ILOGB0,
         ilogbl(two));
  printf("%d\n", localeconv()->frac_digits == CHAR_MAX);
  static struct {
    sigjmp_buf place;
    int after;
  } jump = {.after = 77};
  if (!sigsetjmp(jump.place, 1))
    siglongjmp(jump.place, 1);
  printf("%d\n", jump.after);
  fflush(stdout);
  errx(3, "%s %d", "leaving", 3);
}
