/* The entry of libgraft-launch.so, which is `graft run` for an executable that graft-launcher
 * wrote. The options and inputs come from the executable's record, and all arguments are the
 * program's. */
#include "launcher/record.h"
#include "line/response.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <unistd.h>

/* NOLINTNEXTLINE(bugprone-reserved-identifier): what crt1.o calls, in glibc and in musl */
int __libc_start_main(int (*main)(int, char **, char **), int argc, char **argv, void (*init)(void),
                      void (*fini)(void), void (*loader_fini)(void), void *stack_end);

/* Executables that are written today call this in every later release. */
__attribute__((visibility("default"))) void graft_launch_start(uintptr_t *stack,
                                                               void (*loader_fini)(void));

static bool is_being_debugged(void) {
  char status[1024] = "";
  int file = open("/proc/self/status", O_RDONLY | O_CLOEXEC);
  if (file < 0)
    return false;
  bool is_read = read(file, status, sizeof status - 1) > 0;
  close(file);
  return is_read && !strstr(status, "\nTracerPid:\t0\n");
}

/* A native program has no crash handler, and a test may match all that a dying one prints. */
static void apply_options(struct command *command, word_list words) {
  LIST_ADD(&words, format_text("--no-backtrace"));
  if (is_being_debugged())
    LIST_ADD(&words, format_text("--gdb"));
  const char *more = getenv("GRAFT_OPTIONS");
  for (char **word = split_words(more ? more : "", "GRAFT_OPTIONS"); *word; word++)
    LIST_ADD(&words, *word);
  LIST_ADD(&words, NULL);
  parse_arguments(command, words.items, NULL);
}

static int launch(int argc, char **argv, char **environment) {
  struct command *command = new_command(argc, argv);
  command->verb = VERB_RUN;
  command->has_ld_line = true;
  report_as_run();
  command->launched_as = real_path((const char *)getauxval(AT_EXECFN));
  if (!command->launched_as || starts_with(command->launched_as, "/proc/"))
    command->launched_as = real_path("/proc/self/exe");
  if (!command->launched_as)
    command->launched_as = argv[0];
  command->link_options.name = command->launched_as;

  struct link_record record;
  const char *problem = read_own_record(&record);
  if (!problem)
    problem = check_stamps(&record);
  if (problem)
    fail("cannot run %s: %s", command->launched_as, problem);
  apply_options(command, record.options);
  command->files = record.files;
  command->argc = argc;
  command->argv = argv;
  configure_features(command);
  finish_link(command, begin_link(command));
  exit(run_module(command));
}

void graft_launch_start(uintptr_t *stack, void (*loader_fini)(void)) {
  __libc_start_main(launch, (int)stack[0], (char **)(stack + 1), NULL, NULL, loader_fini, stack);
}
