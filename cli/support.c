#include "support.h"

#include "report.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* Allocations are chained, so that a leak checker in the program does not blame the command. */
struct allocation {
  struct allocation *previous;
  max_align_t items[];
};

static struct allocation *volatile newest_allocation;

void *allocate(size_t count, size_t item_size) {
  struct allocation *allocation = NULL;
  size_t size;
  if (!__builtin_mul_overflow(count, item_size, &size) && size < PTRDIFF_MAX)
    allocation = calloc(1, sizeof *allocation + size);
  if (!allocation)
    exit_out_of_memory();
  allocation->previous = newest_allocation;
  newest_allocation = allocation;
  return allocation->items;
}

char *copy_text(const char *text, size_t length) {
  return memcpy(allocate(length + 1, 1), text, length);
}

char *format_text(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  char *text;
  int length = vasprintf(&text, format, arguments);
  va_end(arguments);
  if (length < 0)
    exit_out_of_memory();
  char *copy = copy_text(text, (size_t)length);
  free(text);
  return copy;
}

/* A list's capacity is its count rounded up to a power of two. */
void *list_make_room(void *items, size_t count, size_t item_size) {
  enum {
    FIRST_CAPACITY = 8
  };
  if (!items)
    return allocate(FIRST_CAPACITY, item_size);
  if (count < FIRST_CAPACITY || (count & (count - 1)))
    return items;
  return memcpy(allocate(2 * count, item_size), items, count * item_size);
}

size_t count_words(char **words) {
  size_t count = 0;
  while (words[count])
    count++;
  return count;
}

bool is_among(const char *name, const char *const *names) {
  while (*names && strcmp(*names, name) != 0)
    names++;
  return *names != NULL;
}

bool starts_with(const char *text, const char *prefix) {
  return strncmp(text, prefix, strlen(prefix)) == 0;
}

bool ends_with(const char *text, const char *suffix) {
  size_t length = strlen(text);
  return length >= strlen(suffix) && strcmp(text + length - strlen(suffix), suffix) == 0;
}

const char *base_name(const char *path) {
  const char *slash = strrchr(path, '/');
  return slash ? slash + 1 : path;
}

char *directory_of(const char *path) {
  const char *slash = strrchr(path, '/');
  return slash ? copy_text(path, slash > path ? (size_t)(slash - path) : 1) : copy_text(".", 1);
}

char *real_path(const char *path) {
  char resolved[PATH_MAX];
  return realpath(path, resolved) ? copy_text(resolved, strlen(resolved)) : NULL;
}

unsigned line_number(const char *text, const char *at) {
  unsigned line = 1;
  for (; text < at; text++)
    line += *text == '\n';
  return line;
}

bool is_regular_file(const char *path) {
  struct stat status;
  return stat(path, &status) == 0 && S_ISREG(status.st_mode);
}

char *read_file(const char *path, size_t *size) {
  int file = open(path, O_RDONLY | O_CLOEXEC);
  if (file < 0)
    fail("cannot open %s: %s", path, strerror(errno));
  return read_all(file, path, size);
}

char *read_all(int file, const char *path, size_t *size) {
  enum {
    MAX_FILE_BYTES = 1 << 30
  };
  struct stat status;
  bool is_small = fstat(file, &status) == 0 && status.st_size < MAX_FILE_BYTES;
  size_t capacity = 4096 + (is_small ? (size_t)status.st_size : 0);
  char *bytes = allocate(capacity + 1, 1);
  *size = 0;
  for (ssize_t count; (count = read(file, bytes + *size, capacity - *size)) != 0;) {
    if (count < 0)
      fail("cannot read %s: %s", path, strerror(errno));
    *size += (size_t)count;
    if (*size >= MAX_FILE_BYTES)
      fail("%s: the file has 1 GB or more", path);
    if (*size == capacity) {
      capacity *= 2;
      bytes = memcpy(allocate(capacity + 1, 1), bytes, *size);
    }
  }
  close(file);
  return bytes;
}

char *read_text_file(const char *path) {
  static const char byte_order_mark[] = "\xef\xbb\xbf";
  size_t size;
  char *text = read_file(path, &size);
  if (strlen(text) != size)
    fail("%s: this is a binary or UTF-16 file, where text is needed\n  save it as UTF-8", path);
  return starts_with(text, byte_order_mark) ? text + strlen(byte_order_mark) : text;
}

static bool holds_compiled_code(const char *path) {
  static const char *const magics[] = {"\177ELF", "\xcf\xfa\xed\xfe", "!<arch>", "!<thin>"};
  struct stat status;
  char head[8] = "";
  FILE *file = stat(path, &status) == 0 && S_ISREG(status.st_mode) ? fopen(path, "re") : NULL;
  if (!file)
    return false;
  head[fread(head, 1, sizeof head - 1, file)] = '\0';
  fclose(file);
  for (size_t i = 0; i < COUNT_OF(magics); i++)
    if (starts_with(head, magics[i]))
      return true;
  return false;
}

FILE *create_file(const char *path) {
  /* With "--map *.o", the first object would be taken for the file to write. */
  if (holds_compiled_code(path))
    fail("%s holds compiled code, and graft will not overwrite it\n  name another file, or remove "
         "it",
         path);
  FILE *file = strcmp(path, "-") == 0 ? fdopen(dup(STDOUT_FILENO), "w") : fopen(path, "we");
  if (!file)
    fail("cannot create %s: %s", path, strerror(errno));
  return file;
}

void finish_file(FILE *file, const char *path) {
  if (ferror(file) || fclose(file) != 0)
    fail("cannot write %s: %s", path, strerror(errno));
}

void *require_library(const char *name, const char *purpose) {
  void *library = dlopen(name, RTLD_LAZY | RTLD_LOCAL);
  if (!library)
    fail("%s needs a library that cannot be opened: %s\n  install the package that has %s", purpose,
         dlerror(), name);
  return library;
}

void *require_function(void *library, const char *name) {
  void *function = dlsym(library, name);
  if (!function)
    fail("%s", dlerror());
  return function;
}
