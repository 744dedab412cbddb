/* Whether a build has finished. Plain --watch has no link step to tell it, and an edit to a header
 * rewrites the objects one by one, with long pauses. Taking some without the others would leave the
 * program half old and half new. There are two signs that more is to come: a build tool that is at
 * work on these files, and a dependency file that shows an object to be out of date. */
#include "watch.h"

#include <dirent.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* ---- Processes ---- */

struct process {
  char name[16];
  char state;
  unsigned long long start_time;
};

/* proc(5) has the format. The name is in parentheses, and may itself hold any character. */
static bool read_process(const char *id, struct process *process) {
  enum {
    FIELDS_TO_START_TIME = 19 /* from the one after the state */
  };
  char path[NAME_MAX + sizeof "/proc//stat"];
  struct content content;
  snprintf(path, sizeof path, "/proc/%s/stat", id);
  if (!read_content(path, &content))
    return false;
  const char *open = strchr(content.bytes, '(');
  char *rest = strrchr(content.bytes, ')');
  bool is_read = open && rest && rest > open && strlen(rest) > strlen(") S ");
  if (is_read) {
    snprintf(process->name, sizeof process->name, "%.*s", (int)(rest - open - 1), open + 1);
    process->state = rest[2];
    rest += strlen(") S");
    for (int i = 0; i < FIELDS_TO_START_TIME; i++)
      process->start_time = strtoull(rest, &rest, 10);
  }
  free(content.bytes);
  return is_read;
}

static bool is_one_of(const char *name, const char *const *tools) {
  size_t length = strcspn(name, "-"); /* as in gcc-12 */
  for (; *tools; tools++)
    if (strlen(*tools) == length && memcmp(*tools, name, length) == 0)
      return true;
  return false;
}

/* Whether a word of the command line names the file, or a source that it could be made from. */
static bool mentions(struct content words, const char *path) {
  const char *name = base_name(path);
  size_t length = strcspn(name, ".") + 1;
  for (const char *word = words.bytes; word < words.bytes + words.size; word += strlen(word) + 1)
    if (strncmp(base_name(word), name, length) == 0)
      return true;
  return false;
}

/* A build tool must run in a folder above one of the files. So must a compiler, which counts since
 * it may have been given several sources, and it must also name that file. */
static bool works_on(const char *id, const struct process *process, const watched_files *files) {
  static const char *const builders[] = {"make", "gmake", "bmake", "ninja", "samu", "scons", NULL};
  static const char *const compilers[] = {"cc",    "c++",     "gcc", "g++",
                                          "clang", "clang++", "ar",  NULL};
  char path[NAME_MAX + sizeof "/proc//cmdline"];
  char directory[PATH_MAX];
  struct content words = {0};
  snprintf(path, sizeof path, "/proc/%s/cmdline", id);
  if (!is_one_of(process->name, builders) &&
      !(is_one_of(process->name, compilers) && read_content(path, &words)))
    return false;
  snprintf(path, sizeof path, "/proc/%s/cwd", id);
  ssize_t length = readlink(path, directory, sizeof directory);
  bool is_working = false;
  for (size_t i = 0; length > 1 && i < files->count && !is_working; i++) {
    const struct watched_file *file = &files->items[i];
    char *real = file->role == ROLE_FIXED ? NULL : realpath(file->path, NULL);
    is_working = real && strncmp(real, directory, (size_t)length) == 0 && real[length] == '/' &&
                 (!words.bytes || mentions(words, file->path));
    free(real);
  }
  free(words.bytes);
  return is_working;
}

/* Tools that are older than the program, such as the `make run` that started it, do not count. */
char *find_running_build(const watched_files *files) {
  struct process own;
  char *words = NULL;
  DIR *processes = read_process("self", &own) ? opendir("/proc") : NULL;
  for (const struct dirent *entry; processes && !words && (entry = readdir(processes));) {
    struct process other;
    const char *id = entry->d_name;
    if (*id < '1' || *id > '9' || !read_process(id, &other) || other.start_time <= own.start_time ||
        other.state == 'Z' || !works_on(id, &other, files))
      continue;
    if (asprintf(&words, "%s (process %s) to finish", other.name, id) < 0)
      words = NULL;
  }
  if (processes)
    closedir(processes);
  return words;
}

/* ---- Dependency files, as compilers write with -MD ---- */

/* Make's rules put a.d beside a.o, and CMake's a.c.o.d beside a.c.o. */
static bool read_dependencies(const char *object, struct content *content) {
  char path[PATH_MAX];
  int length = (int)strlen(object);
  snprintf(path, sizeof path, "%s.d", object);
  if (read_content(path, content))
    return true;
  snprintf(path, sizeof path, "%.*s.d", length - (int)strlen(".o"), object);
  return ends_with(object, ".o") && read_content(path, content);
}

/* Takes the next prerequisite of the first rule off `*text`. False at the end of the rule. */
static bool next_prerequisite(const char **text, char *name, size_t room) {
  const char *at = *text;
  size_t length = 0;
  while (*at == ' ' || *at == '\t' || *at == '\r' || starts_with(at, "\\\n") ||
         starts_with(at, "\\\r\n"))
    at += *at != '\\' ? 1 : strcspn(at, "\n") + 1;
  for (; *at && !strchr(" \t\r\n", *at) && length + 1 < room; at++) {
    if (starts_with(at, "\\ ") || starts_with(at, "\\#") || starts_with(at, "$$"))
      at++;
    name[length++] = *at;
  }
  name[length] = '\0';
  *text = at;
  return length > 0;
}

typedef bool prerequisite_test(const char *name, struct file_state state, const void *context);

/* Relative names are taken from where the program was started. */
static bool any_prerequisite(const struct watched_file *object, const char *directory,
                             prerequisite_test *test, const void *context) {
  struct content content;
  if (object->role != ROLE_OBJECT || !read_dependencies(object->path, &content))
    return false;
  const char *text = strstr(content.bytes, ": ");
  bool is_found = false;
  char name[PATH_MAX];
  char path[2 * PATH_MAX];
  for (text = text ? text + 1 : ""; !is_found && next_prerequisite(&text, name, sizeof name);) {
    snprintf(path, sizeof path, "%s/%s", name[0] == '/' ? "" : directory, name);
    is_found = !is_system_file(name) && !starts_with(name, "/usr/include/") &&
               test(name, state_of(path), context);
  }
  free(content.bytes);
  return is_found;
}

struct staleness {
  const watched_files *files;
  const struct watched_file *object;
  const char *directory;
  char **words;
};

static bool is_same_file(const char *name, struct file_state state, const void *other) {
  return is_same_state(state, *(const struct file_state *)other);
}

/* Whether it is newer than the object, and an object that is about to be reloaded has seen it so.
 */
static bool has_reached_others(const char *name, struct file_state state, const void *context) {
  const struct staleness *search = context;
  for (size_t i = 0;
       state.modified_ns > search->object->seen.modified_ns && i < search->files->count; i++) {
    const struct watched_file *other = &search->files->items[i];
    if (!other->latest.bytes || other->seen.modified_ns < state.modified_ns ||
        !any_prerequisite(other, search->directory, is_same_file, &state))
      continue;
    if (asprintf(search->words, "%s, which is older than %s", search->object->input.path, name) < 0)
      *search->words = NULL;
    return true;
  }
  return false;
}

char *find_stale_object(const watched_files *files, const char *first_directory) {
  char *words = NULL;
  for (size_t i = 0; i < files->count && !words; i++) {
    struct staleness search = {files, &files->items[i], first_directory, &words};
    any_prerequisite(search.object, first_directory, has_reached_others, &search);
  }
  return words;
}
