/* Starts the command again when a program needs what only a new process can have.
 *
 * glibc fixes the room for thread-locals at fixed offsets as a process starts: its size from a
 * tunable, and its alignment from the libraries that are loaded by then. A sanitizer's runtime
 * must be among those libraries, and from glibc 2.41 on so must any that asks for an executable
 * stack. The loader's search path, which -rpath extends, is fixed then too.
 * So the command executes itself with four more variables at the end of its environment, where they
 * override any others of their names, and takes them out again before the program can see them. */
#include "host/restart.h"

#include "host/empty_library.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define MARKER "GRAFT_RESTARTED="
#define TUNABLE "glibc.rtld.optional_static_tls="

enum {
  ADDED_VARIABLES = 4,
  USUAL_ALIGNMENT = 64,
  MAX_RESTARTS = 8, /* the program may need one, and so may each shared library */
};

/* The room is as aligned as the most aligned thread-local at start-up. x86-64's C library has one
 * of USUAL_ALIGNMENT already, but AArch64's does not. */
__attribute__((used)) static _Thread_local _Alignas(USUAL_ALIGNMENT) char aligns_the_room;

/* What this process was started with, and then what the next one must be. */
static struct {
  uint64_t restarts, bytes, alignment;
  bool has_sanitizer, has_exec_stack;
} settings;

static const char *run_path = ""; /* each directory follows a colon */

void undo_restart(void) {
  size_t count = count_words(environ);
  if (count < ADDED_VARIABLES || !starts_with(environ[count - 1], MARKER))
    return;
  char *rest = environ[count - 1] + strlen(MARKER);
  settings.restarts = strtoull(rest, &rest, 10);
  settings.bytes = strtoull(rest, &rest, 10);
  settings.alignment = strtoull(rest, &rest, 10);
  settings.has_sanitizer = strtoull(rest, &rest, 10);
  settings.has_exec_stack = strtoull(rest, &rest, 10);
  close((int)strtol(rest, NULL, 10));

  /* Drop the four by moving the others over them, so that the auxiliary vector still follows the
   * environment's closing NULL. */
  memmove((void *)(environ + ADDED_VARIABLES), (void *)environ,
          (count - ADDED_VARIABLES) * sizeof *environ);
  environ += ADDED_VARIABLES;
}

/* The value of LD_LIBRARY_PATH. It must have no empty entry, which would mean the working
 * directory. */
static const char *library_path(void) {
  const char *own = getenv("LD_LIBRARY_PATH");
  return own && *own ? format_text("%s%s", own, run_path) : run_path + (*run_path == ':');
}

static char **restart_environment(const char *sanitizer, int preloaded) {
  size_t count = count_words(environ);
  char **environment = (char **)allocate(count + ADDED_VARIABLES + 1, sizeof *environment);
  memcpy((void *)environment, (void *)environ, count * sizeof *environ);
  const char *tunables = getenv("GLIBC_TUNABLES");
  const char *preloads = getenv("LD_PRELOAD");
  environment[count] = format_text("GLIBC_TUNABLES=%s%s" TUNABLE "%zu", tunables ? tunables : "",
                                   tunables ? ":" : "", settings.bytes);
  /* The loader identifies a library by its path. The odd spelling keeps this one from being
   * mistaken for a later /proc/self/fd/N that has the same descriptor. */
  environment[count + 1] =
      format_text("LD_PRELOAD=%s %s %s", preloads ? preloads : "", sanitizer ? sanitizer : "",
                  preloaded < 0 ? "" : format_text("/proc/self/fd/../fd/%d", preloaded));
  environment[count + 2] = format_text("LD_LIBRARY_PATH=%s", library_path());
  environment[count + 3] =
      format_text(MARKER "%zu %zu %zu %d %d %d", settings.restarts, settings.bytes,
                  settings.alignment, sanitizer != NULL, settings.has_exec_stack, preloaded);
  return environment;
}

static bool is_pipe(const char *path) {
  struct stat status;
  return stat(path, &status) == 0 && !S_ISREG(status.st_mode);
}

/* A new process could not read a pipe again. Response files have been read by now, and so have the
 * link's inputs if there is a session. */
static bool has_read_a_pipe(const struct command *command) {
  for (char **word = command->original_argv; *word && strcmp(*word, "--") != 0; word++)
    if (**word == '@' && is_pipe(*word + 1))
      return true;
  for (size_t i = 0; command->session && i < command->files.count; i++)
    if (is_pipe(command->files.items[i].path))
      return true;
  return false;
}

/* If the dynamic loader was run by name, it is the process's executable, and it has taken its own
 * name and options off the front of the arguments. The kernel still has them all. */
static char **restart_arguments(const struct command *command) {
  FILE *stream = getauxval(AT_BASE) ? NULL : fopen("/proc/self/cmdline", "re");
  if (!stream)
    return command->original_argv;
  word_list words = {0};
  for (char *word = NULL; getdelim(&word, &(size_t){0}, '\0', stream) > 0; word = NULL)
    LIST_ADD(&words, word);
  (void)fclose(stream);
  LIST_ADD(&words, NULL);
  return words.items;
}

/* Returns if it cannot. */
static void restart(const struct command *command, const char *sanitizer) {
  char path[PATH_MAX] = "";
  if (settings.restarts++ == MAX_RESTARTS || has_read_a_pipe(command) ||
      readlink("/proc/self/exe", path, sizeof path - 1) < 0)
    return;
  int preloaded = -1;
  if (settings.alignment > USUAL_ALIGNMENT || settings.has_exec_stack)
    preloaded = write_empty_library(settings.has_exec_stack, settings.alignment);
  execve(path, restart_arguments(command), restart_environment(sanitizer, preloaded));
}

void restart_with_exec_stack(const struct command *command) {
  if (settings.has_exec_stack)
    return;
  settings.has_exec_stack = true;
  restart(command, NULL);
}

static bool has_tunable(void) {
  char version[32] = "";
#ifdef _CS_GNU_LIBC_VERSION
  confstr(_CS_GNU_LIBC_VERSION, version, sizeof version);
#endif
  return strverscmp(version, "glibc 2.32") >= 0;
}

/* If the dynamic loader cannot allocate the static TLS area it crashes with no message, so check
 * first. */
static bool has_memory_for_room(void) {
  enum {
    OTHER_NEEDS = 16 << 20
  };
  size_t size = settings.bytes + 3 * settings.alignment + OTHER_NEEDS;
  void *probe = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return probe != MAP_FAILED && munmap(probe, size) == 0;
}

/* Returns, to let the error be reported, if it cannot help. */
static void make_room_for_thread_locals(struct command *command, const graft_error *error) {
  uint64_t bytes;
  uint64_t alignment;
  if (!graft_error_get_static_tls(error, &bytes, &alignment))
    return;
  settings.bytes += bytes;
  if (alignment > settings.alignment)
    settings.alignment = alignment;
  /* An older loader rounds the room up to its alignment, and that leaves as much to spare. */
  while (!has_tunable() && settings.alignment < settings.bytes)
    settings.alignment = settings.alignment ? 2 * settings.alignment : 1;
  if (has_memory_for_room())
    restart(command, NULL);
}

/* Whether the file is the runtime of ASan, TSan or LSan, and the process did not start with it. */
static bool is_late_sanitizer(const char *path) {
  void *library = dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
  if (!library)
    return false;
  void *its_malloc = dlsym(library, "__interceptor_malloc");
  dlclose(library);
  return its_malloc && (uintptr_t)its_malloc != (uintptr_t)malloc;
}

/* A sanitizer wraps __cxa_throw, and looks for the real one only as the process starts. */
static const char *with_cxx_runtimes(const char *preloads) {
  static const char *const runtimes[] = {"libstdc++.so.6", "libc++abi.so.1"};
  for (size_t i = 0; i < COUNT_OF(runtimes); i++) {
    /* By its path, since it may be the toolchain's own rather than the system's. */
    void *library = dlopen(runtimes[i], RTLD_LAZY | RTLD_NOLOAD);
    struct link_map *map;
    if (library && dlinfo(library, RTLD_DI_LINKMAP, (void *)&map) == 0)
      preloads =
          format_text("%s %s", preloads, strpbrk(map->l_name, " :") ? runtimes[i] : map->l_name);
  }
  return preloads;
}

static void preload_sanitizer(struct command *command) {
  for (size_t i = 0; command->verb == VERB_RUN && i < command->files.count; i++) {
    const struct input_file *file = &command->files.items[i];
    if (settings.has_sanitizer || !file->is_shared_library)
      continue;
    const char *path = strchr(file->path, '/') ? file->path : format_text("./%s", file->path);
    if (!is_late_sanitizer(path))
      continue;
    if (!strpbrk(path, " :"))
      restart(command, with_cxx_runtimes(path));
    fail("%s must be loaded first, and graft cannot start again with it\n"
         "  name it in LD_PRELOAD, by a path that has no space or colon",
         file->path);
  }
}

/* $ORIGIN is where the executable would be, and cc writes a.out in the working directory. */
void add_run_path(struct command *command, const char *directories) {
  static const char *const origins[] = {"$ORIGIN", "${ORIGIN}"};
  char *rest = format_text("%s", directories);
  for (const char *directory; (directory = strsep(&rest, ":"));) {
    for (size_t i = 0; i < COUNT_OF(origins); i++)
      if (starts_with(directory, origins[i]))
        directory = format_text(".%s", directory + strlen(origins[i]));
    char resolved[PATH_MAX];
    if (realpath(directory, resolved))
      run_path = format_text("%s:%s", run_path, resolved);
  }
}

static void extend_library_path(struct command *command) {
  if (!*run_path || settings.restarts || !is_for_this_process(command))
    return;
  restart(command, NULL);
  fail("-rpath needs graft to start again, which takes /proc and no response file that is a pipe\n"
       "  name the directory in LD_LIBRARY_PATH instead");
}

const struct feature restart_feature = {.configure = extend_library_path,
                                        .failed = make_room_for_thread_locals,
                                        .linked = preload_sanitizer};
