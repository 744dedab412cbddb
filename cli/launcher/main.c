/* graft-launcher COMPILER ARGUMENT...; launcher.h lists its parts. */
#include "launcher/launcher.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <unistd.h>

enum {
  STATUS_CANNOT_RUN = 126, /* as in a shell */
  STATUS_NOT_FOUND = 127,
};

static const char usage[] =
    "Usage: graft-launcher COMPILER [ARGUMENT...]\n"
    "\n"
    "In place of linking an executable, writes a small one that runs the same inputs\n"
    "through graft. Any other command goes to COMPILER unchanged.\n"
    "\n"
    "  cmake -DCMAKE_C_LINKER_LAUNCHER=graft-launcher \\\n"
    "        -DCMAKE_CXX_LINKER_LAUNCHER=graft-launcher ...\n"
    "  make CC=\"graft-launcher cc\" CXX=\"graft-launcher c++\"\n"
    "\n"
    "GRAFT_LAUNCHER_VERBOSE=1 says why a command goes to COMPILER. For the executable,\n"
    "GRAFT_WATCH=1 reloads it when the link step runs again, and GRAFT_OPTIONS holds\n"
    "more options of 'graft run'.\n";

static char **real_command;
static struct link_step step;

/* The real tool either does what graft cannot, or fails with the message that users know. */
_Noreturn static void run_real_tool(const char *reason) {
  divert_messages(NULL);
  const char *verbose = getenv("GRAFT_LAUNCHER_VERBOSE");
  if (verbose && *verbose && strcmp(verbose, "0") != 0)
    report("running %s: %s", real_command[0], reason);
  execvp(real_command[0], real_command);
  int cause = errno;
  report("cannot run %s: %s", real_command[0], strerror(cause));
  _exit(cause == ENOENT ? STATUS_NOT_FOUND : STATUS_CANNOT_RUN);
}

/* It is found from this program's own place, so an installation can be moved. */
static const char *find_launch_library(void) {
  static const char *const places[] = {GRAFT_LAUNCH_LIBRARY_INSTALLED, GRAFT_LAUNCH_LIBRARY_BUILT};
  const char *self = real_path((const char *)getauxval(AT_EXECFN));
  for (size_t i = 0; self && i < COUNT_OF(places); i++) {
    const char *path = real_path(format_text("%s/%s", directory_of(self), places[i]));
    if (path)
      return path;
  }
  fail("%s is missing from graft's installation", base_name(places[0]));
}

/* It runs none of the program's code. */
static void try_link(struct command *command) {
  command->link_options.entry = "main";
  configure_features(command);
  graft_link *link = begin_link(command);
  check_as_ld(command, &step, link);
  finish_link(command, link);
}

int main(int argc, char **argv) {
  struct command *command = new_command(argc, argv);
  if (argc < 2) {
    fputs(usage, stderr);
    return STATUS_MISUSED;
  }
  if (strcmp(argv[1], "--version") == 0)
    print_version(command, NULL);
  if (strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "-h") == 0) {
    fputs(usage, stdout);
    exit_after_output();
  }

  real_command = argv + 1;
  divert_messages(run_real_tool);
  read_ld_line(ask_driver(real_command, &step.record), command, &step);
  const char *library = find_launch_library();
  if (!is_certainly_sound(&step))
    try_link(command);
  write_executable(&step, library);
  _exit(0); /* the libraries that the link loaded have nothing to finish */
}
