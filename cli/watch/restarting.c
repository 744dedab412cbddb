/* --restart: executing the program afresh, in the same process, when a reload is refused. */
#include "watch.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <termios.h>
#include <unistd.h>

typedef LIST(int) descriptor_list;

static struct {
  const char *command, *directory;
  word_list environment;
  descriptor_list descriptors;
  bool has_terminal;
  struct termios terminal;
} start;

static descriptor_list open_descriptors(void) {
  descriptor_list descriptors = {0};
  DIR *directory = opendir("/proc/self/fd");
  for (const struct dirent *entry; directory && (entry = readdir(directory));) {
    int descriptor = (int)strtol(entry->d_name, NULL, 10);
    if (descriptor > STDERR_FILENO && descriptor != dirfd(directory))
      LIST_ADD(&descriptors, descriptor);
  }
  if (directory)
    closedir(directory);
  return descriptors;
}

static const char *resolved(const char *path) {
  char *absolute = realpath(path, NULL);
  if (!absolute)
    fail("--restart cannot find %s: %s", path, strerror(errno));
  const char *copy = format_text("%s", absolute);
  free(absolute);
  return copy;
}

void prepare_restart(void) {
  start.command = resolved("/proc/self/exe");
  start.directory = resolved(".");
  for (char **variable = environ; *variable; variable++)
    LIST_ADD(&start.environment, format_text("%s", *variable));
  LIST_ADD(&start.environment, NULL);
  start.descriptors = open_descriptors();
  start.has_terminal = tcgetattr(STDIN_FILENO, &start.terminal) == 0;
}

/* Otherwise the new program would find its port or its lock taken. */
static void close_programs_files_on_exec(void) {
  descriptor_list now = open_descriptors();
  for (size_t i = 0; i < now.count; i++) {
    bool is_inherited = false;
    for (size_t j = 0; j < start.descriptors.count; j++)
      is_inherited |= start.descriptors.items[j] == now.items[i];
    if (!is_inherited)
      fcntl(now.items[i], F_SETFD, FD_CLOEXEC);
  }
}

void restart_program(const struct command *command, const sigset_t *signals) {
  const char *path = command->launched_as ? command->launched_as : start.command;
  sigset_t own_signals;
  if (ftrylockfile(stdout) == 0) {
    fflush(stdout);
    funlockfile(stdout);
  }
  if (start.has_terminal)
    tcsetattr(STDIN_FILENO, TCSANOW, &start.terminal);
  close_programs_files_on_exec();
  pthread_sigmask(SIG_SETMASK, signals, &own_signals);
  if (chdir(start.directory) == 0)
    execve(path, command->original_argv, start.environment.items);
  report("cannot restart %s: %s", path, strerror(errno));
  pthread_sigmask(SIG_SETMASK, &own_signals, NULL);
}
