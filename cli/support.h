/* Memory, text and files for the command. Unlike the library, these exit when they fail, and what
 * they allocate lasts until the process ends. */
#ifndef GRAFT_CLI_SUPPORT_H
#define GRAFT_CLI_SUPPORT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

#define PRINTF_LIKE(index) __attribute__((format(printf, index, index + 1)))
#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))
#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

/* `count` zeroed items. */
__attribute__((returns_nonnull)) void *allocate(size_t count, size_t item_size);
char *copy_text(const char *text, size_t length);
PRINTF_LIKE(1) char *format_text(const char *format, ...);

/* A growing array. All zeros is an empty one. */
#define LIST(type)                                                                                 \
  struct {                                                                                         \
    type *items;                                                                                   \
    size_t count;                                                                                  \
  }

void *list_make_room(void *items, size_t count, size_t item_size);

#define LIST_ADD(list, ...)                                                                        \
  do {                                                                                             \
    __typeof__(*(list)->items) added = (__VA_ARGS__);                                              \
    (list)->items = (__typeof__((list)->items))list_make_room((void *)(list)->items,               \
                                                              (list)->count, sizeof added);        \
    (list)->items[(list)->count++] = added;                                                        \
  } while (0)

typedef LIST(char *) word_list;

/* Up to the NULL that ends them. */
size_t count_words(char **words);

/* `names` ends with NULL. */
bool is_among(const char *name, const char *const *names);

bool starts_with(const char *text, const char *prefix);
bool ends_with(const char *text, const char *suffix);
const char *base_name(const char *path);

/* All of `path` before its last slash, or "." if it has none. */
char *directory_of(const char *path);

/* As realpath: NULL if the file does not exist. */
char *real_path(const char *path);

/* Of the character at `at`, counting from 1. */
unsigned line_number(const char *text, const char *at);

bool is_regular_file(const char *path);

/* All of a file or a pipe, followed by a NUL that *size does not count. */
char *read_file(const char *path, size_t *size);

/* The same for a descriptor, which it closes. `path` is for messages. */
char *read_all(int file, const char *path, size_t *size);

/* As read_file, less any byte order mark. Refuses a file that holds a NUL. */
char *read_text_file(const char *path);

/* A file to write, or standard output for "-"; and the check that all of it was written. */
FILE *create_file(const char *path);
void finish_file(FILE *file, const char *path);

/* For libraries that few uses need, and that would slow every start if they were linked in. */
void *require_library(const char *name, const char *purpose);
void *require_function(void *library, const char *name);
#define DECLARE_OPTIONAL_FUNCTION(name) __typeof__(name) *(name);

#endif
