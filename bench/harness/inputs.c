#include "harness/bench.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

__attribute__((format(printf, 1, 0))) static char *format_text(const char *format,
                                                               va_list arguments) {
  char *result;
  if (vasprintf(&result, format, arguments) < 0)
    fail("out of memory");
  return result;
}

char *text(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  char *result = format_text(format, arguments);
  va_end(arguments);
  return result;
}

void shell(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  char *command = format_text(format, arguments);
  va_end(arguments);
  if (system(command) != 0)
    fail("this command failed: %s", command);
  free(command);
}

struct file read_file(const char *path) {
  FILE *stream = fopen(path, "rb");
  struct stat status;
  if (!stream || fstat(fileno(stream), &status) != 0)
    fail("%s: %s", path, strerror(errno));
  struct file file = {path, malloc((size_t)status.st_size + 1), (size_t)status.st_size};
  if (!file.bytes || fread(file.bytes, 1, file.size, stream) != file.size)
    fail("cannot read %s", path);
  ((char *)file.bytes)[file.size] = '\0';
  fclose(stream);
  return file;
}

struct file make_input(const char *name, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  char *command = format_text(format, arguments);
  va_end(arguments);
  shell("OUT='%s'\n"
        "[ -e \"$OUT\" ] && [ -z \"$(find \"$SOURCE_ROOT/bench\" -type f -newer \"$OUT\")\" ] ||\n"
        "( %s\n) || { rm -f \"$OUT\"; false; }",
        name, command);
  free(command);
  return read_file(name);
}
