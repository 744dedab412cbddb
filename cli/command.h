/* One use of the command, and the features that take part in it.
 *
 *   parse -> [configure] -> new session and link -> [prepare] -> link -> [failed] or [linked]
 *         -> [run], or start -> [started] -> call main
 *
 * A feature is a file with its own options and state, and a hook at any bracketed step. To add
 * one, define its `struct feature`, name it in feature_list.h, and describe its options in
 * graft.1 and in docs/. */
#ifndef GRAFT_CLI_COMMAND_H
#define GRAFT_CLI_COMMAND_H

#include "report.h"

#include <graft/graph.h>

enum verb {
  VERB_RUN = 1 << 0,
  VERB_LINK = 1 << 1,
  VERB_DUMP = 1 << 2,
  VERB_WHY = 1 << 3,
  VERBS_THAT_ONLY_LINK = VERB_LINK | VERB_DUMP | VERB_WHY,
  ALL_VERBS = VERB_RUN | VERBS_THAT_ONLY_LINK,
};

/* An object, an archive or a shared library. */
struct input_file {
  const char *path;
  uint64_t flags; /* graft_input_flag bits */
  bool is_shared_library;
  unsigned group; /* shared by the files of one --start-group or linker script; zero for none */
};

typedef LIST(struct input_file) input_file_list;

struct command {
  enum verb verb;
  const char *subject;  /* the SYMBOL of `graft why` */
  char **original_argv; /* the command's own words, for executing it again */
  int argc;             /* the program's */
  char **argv;

  /* The absolute path of the running executable if graft-launcher wrote it, or else NULL. Then
   * original_argv is the program's too, and the inputs come from launcher/record.h. */
  const char *launched_as;

  /* The words are the whole line that a compiler would give to ld, as they are for graft-launcher.
   * So no runtime is added, and a shared library is considered only in its place. */
  bool has_ld_line;

  /* From the configure hooks on. Libraries have been found, and linker scripts read. */
  input_file_list files;
  graft_machine machine; /* BPF if an object outside the archives is; else the host's */

  /* Options and configure hooks may change these. */
  graft_session_options session_options;
  graft_link_options link_options; /* under `run`, native code's entry defaults to "main" */
  bool is_foreign;                 /* the link is not for this process */

  graft_session *session; /* from the prepare hooks on */
  graft_module *module;   /* from the linked hooks on */
};

struct option_spec {
  const char *name;  /* as it is typed: "--entry", "-L" or "-pthread" */
  const char *alias; /* may be NULL */
  const char *value; /* what --help calls its value, or NULL if it takes none */
  unsigned verbs;    /* that accept it */
  void (*apply)(struct command *command, const char *value); /* NULL to ignore the option */
  const char *help;                                          /* up to 52 columns a line */
};

/* Every member may be NULL. Hooks run in the order of `features`, and exit if they fail. */
struct feature {
  const char *title;                 /* of its options in --help */
  const struct option_spec *options; /* ends with one that has no name */

  void (*configure)(struct command *command);
  void (*prepare)(struct command *command, graft_link *link);
  void (*prepare_reload)(struct command *command, graft_link *link);  /* must not exit */
  void (*failed)(struct command *command, const graft_error *error);  /* before it is reported */
  void (*explain)(struct command *command, const graft_error *error); /* and after */
  void (*linked)(struct command *command);

  /* Under `run`. Returns true if it ran the module, in place of starting it and calling main. */
  bool (*run)(struct command *command, int *status);

  void (*started)(struct command *command); /* constructors have run, and main is next */
};

extern const struct feature *const features[]; /* ends with NULL */

#define FEATURE(name) extern const struct feature name##_feature;
#include "feature_list.h"
#undef FEATURE

/* ---- command.c: the steps, each of which calls its hooks and exits if it fails ---- */

/* A process has one command. */
struct command *new_command(int argc, char **argv);
void configure_features(struct command *command);
graft_link *begin_link(struct command *command);
void finish_link(struct command *command, graft_link *link);
int run_module(struct command *command); /* returns the exit status */

/* Whether the link makes native code for this process, rather than BPF or an image. */
bool is_for_this_process(const struct command *command);

/* Calls the prepare_reload hooks. */
void prepare_reload(struct command *command, graft_link *link);

/* ---- line/arguments.c ---- */

struct flag_family;

/* An option as the parser has understood it. Exactly one of `own` and `foreign` is set. */
struct parsed_option {
  const char *name;  /* of graft's own option, or else the word as it was typed */
  const char *value; /* or NULL */
  const struct option_spec *own;
  const struct flag_family *foreign;
};

/* Returns whether the option should be applied. */
typedef bool option_filter(struct command *command, const struct parsed_option *option);

/* Applies the options and notes the inputs among `words`. Returns the words after "--". `filter`
 * may be NULL. */
word_list parse_arguments(struct command *command, char **words, option_filter *filter);

/* An option's value: decimal or 0x hexadecimal, and negative ones as two's complement. */
uint64_t parse_number(const char *option, const char *text);

/* ---- line/inputs.c ---- */

void note_input(const char *path);

/* These verbs need no --base for another processor's objects: they link them for address zero. */
static inline bool only_shows_the_graph(const struct command *command) {
  return command->verb == VERB_DUMP || command->verb == VERB_WHY;
}

/* Fills command->files and command->machine. Returns the first input's name. */
const char *find_inputs(struct command *command);

/* ---- help.c ---- */

_Noreturn void print_help(struct command *command, const char *unused);
_Noreturn void print_version(struct command *command, const char *unused);

/* Exits, as a failure if standard output could not be written. */
_Noreturn void exit_after_output(void);

/* ---- host/restart.c ---- */

/* If the command has executed itself again, restores the environment that it first had. */
void undo_restart(void);

/* Applies -rpath. */
void add_run_path(struct command *command, const char *directories);

/* ---- host/program.c ---- */

/* Sets command->argc and argv, and makes them the process's in place of `process_argv`. */
void install_program_arguments(struct command *command, char **process_argv, const char *name,
                               word_list arguments);

/* Runs the module's constructors and its entry. Returns the entry's result. */
int run_program(struct command *command);

#endif
