/* The parts of the watcher: a thread that reloads the program when it is rebuilt. watch.c tells how
 * it decides when. Except where it says so, nothing here exits, because the program must go on. */
#ifndef GRAFT_CLI_WATCH_WATCH_H
#define GRAFT_CLI_WATCH_WATCH_H

#include "command.h"

#include <signal.h>

/* ---- files.c ---- */

/* What changes whenever a file is written or replaced. All zeros if the file is missing. */
struct file_state {
  uint64_t device, inode, size;
  int64_t modified_ns, changed_ns;
};

struct file_state state_of(const char *path);
bool is_same_state(struct file_state a, struct file_state b);

/* A copy of a file, followed by a NUL. A mapping would fault if a compiler truncated the file. */
struct content {
  char *bytes; /* from malloc */
  size_t size;
};

/* Sets errno if it fails. */
bool read_content(const char *path, struct content *content);

enum input_role {
  ROLE_OBJECT,
  ROLE_ARCHIVE, /* whose members can be reloaded */
  ROLE_FIXED,   /* a shared library or one of the system's archives */
};

struct watched_file {
  struct input_file input;
  const char *path; /* absolute, since the program may change its directory */
  enum input_role role;
  struct file_state running;      /* when the program last took it in */
  struct file_state seen;         /* at the last look */
  struct content running_content; /* of an object, under plain --watch */
  struct content latest;          /* what the next reload takes; no bytes to leave it out */
};

typedef LIST(struct watched_file) watched_files;

/* Also adds GRAFT_INPUT_RELOADABLE to the flags of an archive that should have it. */
struct watched_file describe_input(struct input_file *input);

bool is_system_file(const char *path);

/* ---- reloading.c ---- */

enum outcome {
  OUTCOME_RELOADED,
  OUTCOME_DAMAGED, /* an input may still be being written */
  OUTCOME_FAILED,  /* a fresh start would fail too */
  OUTCOME_NEEDS_RESTART,
};

/* Reloads the files that have a `latest`, adds the `libraries`, and reports what happened. It says
 * nothing of a damaged input if `may_be_incomplete`. */
enum outcome reload_files(struct command *command, const watched_files *files,
                          const input_file_list *libraries, uint64_t flags, bool may_be_incomplete);

/* ---- builds.c ---- */

/* These return what the watcher should wait for, as malloc'd words, or NULL if nothing. */
char *find_running_build(const watched_files *files);
char *find_stale_object(const watched_files *files, const char *first_directory);

/* ---- restarting.c ---- */

/* Notes how the process was started, before the program changes any of it. Exits if it fails. */
void prepare_restart(void);

/* Executes the program afresh. Returns only if it cannot. */
void restart_program(const struct command *command, const sigset_t *signals);

#endif
