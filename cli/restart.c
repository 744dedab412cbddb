/* Starts the command again when a program's thread-locals do not fit.
 *
 * glibc fixes the room for thread-locals at fixed offsets as a process starts: its size from a
 * tunable, and its alignment from the libraries that are loaded by then. So the command executes
 * itself with three more variables at the end of its environment, where they override any others of
 * their names, and takes them out again before the program can see them. */
#include "command.h"
#include "empty_library.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define MARKER "GRAFT_RESTARTED="
#define TUNABLE "glibc.rtld.optional_static_tls="

enum {
  ADDED_VARIABLES = 3,
  USUAL_ALIGNMENT = 64,
  MAX_RESTARTS = 8, /* the program may need one, and so may each shared library */
};

static struct {
  uint64_t restarts, bytes, alignment;
} granted;

void undo_restart(void) {
  size_t count = count_words(environ);
  if (count < ADDED_VARIABLES || !starts_with(environ[count - 1], MARKER))
    return;
  char *rest = environ[count - 1] + strlen(MARKER);
  granted.restarts = strtoull(rest, &rest, 10);
  granted.bytes = strtoull(rest, &rest, 10);
  granted.alignment = strtoull(rest, &rest, 10);
  close((int)strtol(rest, NULL, 10));

  /* Moving the variables up keeps the auxiliary vector right behind them. */
  memmove((void *)(environ + ADDED_VARIABLES), (void *)environ,
          (count - ADDED_VARIABLES) * sizeof *environ);
  environ += ADDED_VARIABLES;
}

/* The number after the last `words` in `text`: names from the inputs come before the hints. */
static uint64_t number_after(const char *text, const char *words) {
  uint64_t number = 0;
  while ((text = strstr(text, words))) {
    text += strlen(words);
    number = strtoull(text, NULL, 10);
  }
  return number;
}

static char **restart_environment(int preloaded) {
  size_t count = count_words(environ);
  char **environment = (char **)allocate(count + ADDED_VARIABLES + 1, sizeof *environment);
  memcpy((void *)environment, (void *)environ, count * sizeof *environ);
  const char *tunables = getenv("GLIBC_TUNABLES");
  const char *preloads = getenv("LD_PRELOAD");
  environment[count] = format_text("GLIBC_TUNABLES=%s%s" TUNABLE "%zu", tunables ? tunables : "",
                                   tunables ? ":" : "", granted.bytes);
  /* The loader tells libraries apart by path, and the descriptor's number will be used again. */
  environment[count + 1] =
      format_text("LD_PRELOAD=%s %s", preloads ? preloads : "",
                  preloaded < 0 ? "" : format_text("/proc/self/fd/../fd/%d", preloaded));
  environment[count + 2] = format_text(MARKER "%zu %zu %zu %d", granted.restarts, granted.bytes,
                                       granted.alignment, preloaded);
  return environment;
}

/* What was read from a pipe cannot be read again. */
static bool inputs_are_files(const struct command *command) {
  struct stat status;
  for (size_t i = 0; i < command->files.count; i++)
    if (stat(command->files.items[i].path, &status) == 0 && !S_ISREG(status.st_mode))
      return false;
  return true;
}

/* Returns, to let the error be reported, if it cannot help. */
static void restart(struct command *command, const graft_error *error) {
  if (graft_error_kind_of(error) != GRAFT_ERROR_STATIC_TLS || granted.restarts == MAX_RESTARTS ||
      !inputs_are_files(command))
    return;
  uint64_t bytes = number_after(graft_error_message(error), TUNABLE);
  uint64_t alignment = number_after(graft_error_message(error), "thread-local aligned to ");
  char path[PATH_MAX] = "";
  if (!bytes || readlink("/proc/self/exe", path, sizeof path - 1) < 0)
    return;
  granted.restarts++;
  granted.bytes += bytes;
  if (alignment > granted.alignment)
    granted.alignment = alignment;
  int preloaded = -1;
  if (granted.alignment > USUAL_ALIGNMENT)
    preloaded = write_empty_library(false, granted.alignment);
  execve(path, command->original_argv, restart_environment(preloaded));
}

const struct feature restart_feature = {.failed = restart};
