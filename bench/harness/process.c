#include "harness/bench.h"

#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

static void wait_for_success(pid_t child, const char *name) {
  int status;
  if (waitpid(child, &status, 0) < 0)
    fail("waitpid: %s", strerror(errno));
  if (WIFSIGNALED(status))
    fail("%s: %s", name, strsignal(WTERMSIG(status)));
  if (status != 0)
    fail("%s ended with status %d", name, WEXITSTATUS(status));
}

/* The output goes to a file, not a pipe. mold leaves a child behind to tidy up, and waiting for
 * that child to close a pipe would add to mold's time. */
void run_program(const char *const *arguments, const char *expected) {
  int output = memfd_create("output", MFD_CLOEXEC);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
  pid_t child;
  int problem = posix_spawnp(&child, arguments[0], &actions, NULL, (char **)arguments, environ);
  posix_spawn_file_actions_destroy(&actions);
  if (problem)
    fail("%s: %s", arguments[0], strerror(problem));
  wait_for_success(child, arguments[0]);

  char printed[256] = "";
  if (pread(output, printed, sizeof printed - 1, 0) < 0 || strcmp(printed, expected) != 0)
    fail("%s printed '%s', not '%s'", arguments[0], printed, expected);
  close(output);
}

void in_child(void (*work)(void *result, const void *context), const void *context, void *result,
              size_t size) {
  void *shared = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  pid_t child = shared == MAP_FAILED ? -1 : fork();
  if (child < 0)
    fail("cannot start a process: %s", strerror(errno));
  if (child == 0) {
    work(result, context);
    memcpy(shared, result, size);
    _Exit(EXIT_SUCCESS);
  }
  wait_for_success(child, "a measurement");
  memcpy(result, shared, size);
  munmap(shared, size);
}

double process_memory(const char *field) {
  char status[8192] = "";
  int descriptor = open("/proc/self/status", O_RDONLY | O_CLOEXEC);
  const char *line = read(descriptor, status, sizeof status - 1) > 0 ? strstr(status, field) : NULL;
  if (!line)
    fail("cannot read %s in /proc/self/status", field);
  close(descriptor);
  return 1024 * strtod(line + strlen(field) + strlen(":"), NULL);
}
