#include "host/subprocess.h"

#include "support.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

char *output_of(char **argv, int descriptor) {
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0)
    return NULL;
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], descriptor);
  for (int standard = STDIN_FILENO; standard <= STDERR_FILENO; standard++)
    if (standard != descriptor)
      posix_spawn_file_actions_addopen(&actions, standard, "/dev/null", O_RDWR, 0);
  pid_t child;
  int failure = posix_spawn(&child, argv[0], &actions, NULL, argv, environ);
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
  size_t size;
  char *output = read_all(ends[0], argv[0], &size);
  int status = 0; /* which waitpid leaves alone if SIGCHLD is ignored */
  if (!failure)
    waitpid(child, &status, 0);
  return failure || status ? NULL : output;
}
