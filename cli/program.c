/* Hands the process over to the program, looking as if exec had started it. */
#include "command.h"

#include <dlfcn.h>
#include <elf.h>
#include <errno.h>
#include <string.h>
#include <unistd.h>

/* The words from the process's environment to the end of the auxiliary vector behind it. */
static size_t words_after_arguments(char **environment) {
  char **end = environment;
  while (*end)
    end++;
  const Elf64_auxv_t *entry = (const Elf64_auxv_t *)(end + 1);
  while (entry->a_type != AT_NULL)
    entry++;
  return (size_t)((char *const *)(entry + 1) - environment);
}

void adopt_program_arguments(struct command *command, char **process_argv, const char *name,
                             word_list arguments) {
  size_t process_argc = 0;
  while (process_argv[process_argc])
    process_argc++;

  /* Some runtimes find the environment and the auxiliary vector by walking off the end of argv. */
  char **environment = environ;
  size_t argc = 1 + arguments.count;
  size_t tail = words_after_arguments(environment);
  char **argv = (char **)allocate(argc + 1 + tail, sizeof *argv);
  argv[0] = format_text("%s", name);
  for (size_t i = 1; i < argc; i++)
    argv[i] = arguments.items[i - 1];
  memcpy((void *)(argv + argc + 1), (void *)environment, tail * sizeof *argv);
  command->argc = (int)argc;
  command->argv = argv;

  /* The dynamic loader passes the process's own array to each library's constructors. */
  for (size_t i = 0; i < process_argc; i++)
    process_argv[i] = i < argc ? argv[i] : NULL;
  program_invocation_name = argv[0];
  program_invocation_short_name = (char *)base_name(argv[0]);
}

int run_program(struct command *command) {
  int (*entry)(int, char **, char **);
  *(void **)&entry = graft_module_entry(command->module);
  if (!entry)
    fail("%s: there is nothing to run\n  name a function with --entry", command->argv[0]);
  (void)dlerror();
  errno = 0;
  graft_error *error;
  if (!graft_start(command->module, command->argc, command->argv, &error))
    fail_with(error);
  return entry(command->argc, command->argv, environ);
}
