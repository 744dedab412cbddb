/* Hands the process over to the program, looking as if exec had started it. */
#include "command.h"

#include <dlfcn.h>
#include <elf.h>
#include <errno.h>
#include <link.h>
#include <string.h>
#include <unistd.h>

/* Some runtimes find the environment and the auxiliary vector by walking off the end of argv. */
static void append_what_follows_argv(word_list *words, char **process_environment) {
  for (char **variable = environ; *variable; variable++)
    LIST_ADD(words, *variable);
  LIST_ADD(words, NULL);
  char **entry = process_environment + count_words(process_environment) + 1;
  do {
    LIST_ADD(words, entry[0]);
    LIST_ADD(words, entry[1]);
    entry += 2;
  } while ((uintptr_t)entry[-2] != AT_NULL);
}

void install_program_arguments(struct command *command, char **process_argv, const char *name,
                               word_list arguments) {
  size_t process_argc = count_words(process_argv);
  word_list words = {0};
  LIST_ADD(&words, format_text("%s", name));
  for (size_t i = 0; i < arguments.count; i++)
    LIST_ADD(&words, arguments.items[i]);
  size_t argc = words.count;
  LIST_ADD(&words, NULL);
  append_what_follows_argv(&words, process_argv + process_argc + 1);
  char **argv = words.items;
  command->argc = (int)argc;
  command->argv = argv;
  environ = argv + argc + 1;

  /* The dynamic loader passes the process's original argv to the constructors of each library that
   * is opened later, so that array must hold the program's arguments too. */
  for (size_t i = 0; i < process_argc; i++)
    process_argv[i] = i < argc ? argv[i] : NULL;
  program_invocation_name = argv[0];
  program_invocation_short_name = (char *)base_name(argv[0]);
}

/* glibc gives a library's constructors the argc that graft started with. Rust's standard library
 * keeps it, and older versions then read past the program's last argument. Its constructors do
 * nothing else, so they can run again with the right one. */
static void rerun_rust_constructors(const struct command *command, const char *path) {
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
      rerun_rust_constructors(command, command->files.items[i].path);
  (void)dlerror();
  errno = 0;
  graft_error *error;
  if (!graft_start(command->module, command->argc, command->argv, &error))
    fail_with(error);
  for (const struct feature *const *feature = features; *feature; feature++)
    if ((*feature)->started)
      (*feature)->started(command);
  return entry(command->argc, command->argv, environ);
}
