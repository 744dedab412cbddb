/* Hands the process over to the program, looking as if exec had started it. */
#include "command.h"

#include <dlfcn.h>
#include <elf.h>
#include <errno.h>
#include <link.h>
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

/* glibc gives a library's constructors the argc that graft started with. Rust's standard library
 * keeps it, and older versions then read past the program's last argument. Its constructors do
 * nothing else, so they can run again with the right one. */
static void tell_rust_the_arguments(const struct command *command, const char *path) {
  void *library =
      dlopen(strchr(path, '/') ? path : format_text("./%s", path), RTLD_LAZY | RTLD_NOLOAD);
  struct link_map *map;
  if (!library || dlinfo(library, RTLD_DI_LINKMAP, (void *)&map) != 0)
    return;
  void (**constructors)(int, char **, char **) = NULL;
  size_t count = 0;
  for (const Elf64_Dyn *entry = map->l_ld; entry->d_tag != DT_NULL; entry++) {
    if (entry->d_tag == DT_INIT_ARRAY)
      constructors = (void *)(map->l_addr + entry->d_un.d_ptr);
    if (entry->d_tag == DT_INIT_ARRAYSZ)
      count = entry->d_un.d_val / sizeof *constructors;
  }
  for (size_t i = 0; constructors && i < count; i++)
    constructors[i](command->argc, command->argv, environ);
}

static bool is_rust_library(const char *path) {
  const char *name = base_name(path);
  return starts_with(name, "libstd-") && ends_with(name, ".so") &&
         strlen(name) == strlen("libstd-0123456789abcdef.so");
}

int run_program(struct command *command) {
  int (*entry)(int, char **, char **);
  *(void **)&entry = graft_module_entry(command->module);
  if (!entry)
    fail("%s: there is nothing to run\n  name a function with --entry", command->argv[0]);
  for (size_t i = 0; i < command->files.count; i++)
    if (is_rust_library(command->files.items[i].path))
      tell_rust_the_arguments(command, command->files.items[i].path);
  (void)dlerror();
  errno = 0;
  graft_error *error;
  if (!graft_start(command->module, command->argc, command->argv, &error))
    fail_with(error);
  return entry(command->argc, command->argv, environ);
}
