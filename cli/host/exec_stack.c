/* --exec-stack, for GCC's nested functions.
 *
 * mprotect would do for the main thread, but glibc decides the protection of later threads' stacks,
 * and it changes its mind only when it loads a library that asks for an executable stack. So this
 * loads an empty one that asks. From glibc 2.41 on, that works only as the process starts. */
#include "command.h"
#include "host/empty_library.h"
#include "host/restart.h"

#include <dlfcn.h>
#include <errno.h>
#include <string.h>
#include <unistd.h>

static void allow_exec_stack(struct command *command, const char *value) {
  command->link_options.flags |= GRAFT_LINK_ALLOW_EXEC_STACK;
}

static void make_stacks_executable(struct command *command) {
  if (command->verb != VERB_RUN || !(command->link_options.flags & GRAFT_LINK_ALLOW_EXEC_STACK))
    return;
#ifndef __GLIBC__
  fail("--exec-stack needs glibc: musl never makes a thread's stack executable");
#endif
  int file = write_empty_library(true, 0);
  if (file < 0)
    fail("cannot make the stack executable: %s", strerror(errno));
  void *handle = dlopen(format_text("/proc/self/fd/%d", file), RTLD_NOW | RTLD_LOCAL);
  if (!handle) {
    restart_with_exec_stack(command);
    fail("cannot make the stack executable: %s\n"
         "  from glibc 2.41 on, set GLIBC_TUNABLES=glibc.rtld.execstack=2",
         dlerror());
  }
  dlclose(handle);
  close(file);
}

static const struct option_spec options[] = {
    {"--exec-stack", NULL, NULL, ALL_VERBS, allow_exec_stack,
     "accept objects that need an executable stack, and\ngive every thread one"},
    {0},
};

const struct feature exec_stack_feature = {.options = options, .configure = make_stacks_executable};
