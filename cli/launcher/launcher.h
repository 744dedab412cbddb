/* graft-launcher stands in front of a compiler, as ccache does. Where the compiler would link an
 * executable, it writes a small one that links the same inputs with graft each time it starts.
 *
 *   main.c        the steps, and handing a command over to the real tool
 *   driver.c      asks the compiler what it would run
 *   ld_line.c     reads that line, and makes the record of the link
 *   quick_check.c judges a plain link without making it
 *   strictness.c  what ld would refuse and graft would not
 *   executable.c  writes the small executable
 *   start.c       its entry, in libgraft-launch.so
 *   record.c      the stored format
 *
 * Until the executable is written, any call of fail() runs the real tool instead. */
#ifndef GRAFT_CLI_LAUNCHER_LAUNCHER_H
#define GRAFT_CLI_LAUNCHER_LAUNCHER_H

#include "launcher/record.h"

struct link_step {
  const char *output; /* absolute */
  const char *output_as_named;
  const char *dependency_file; /* or NULL */
  const char *interpreter;
  const char *run_path; /* as DT_RPATH holds it, or NULL */
  bool is_pie;
  bool is_gnu_ld; /* lld and mold take an archive's members wherever it stands */
  struct link_record record;
};

/* The linker's command that the compiler's command `argv` amounts to, starting with the linker's
 * name. Fails if it would do anything else as well. Notes the answer in `record`. */
char **ask_driver(char **argv, struct link_record *record);

/* Fills `step`, and the command's options and files. */
void read_ld_line(char **words, struct command *command, struct link_step *step);

/* Adds a file to those that must not change before the executable runs. */
void add_stamp(struct link_step *step, const char *path);

/* Whether both ld and graft would accept the link. False if that takes a trial link to tell. */
bool is_certainly_sound(const struct link_step *step);

/* Adds the passes that fail where ld would. They also stamp the members of thin archives. */
void check_as_ld(struct command *command, struct link_step *step, graft_link *link);

/* Whether a shared library is a sanitizer's runtime, which a process must start with. */
bool is_sanitizer_runtime(const char *path);

/* Replaces step->output, and writes the dependency file. `library` is libgraft-launch.so. */
void write_executable(const struct link_step *step, const char *library);

#endif
