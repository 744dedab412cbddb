/* The graft command. command.h shows how its parts fit. */
#include "command.h"

#include <stdlib.h>
#include <string.h>

static enum verb parse_verb(struct command *command, const char *word) {
  if (!word)
    fail_misused("no command: use run, link, dump or why");
  if (strcmp(word, "run") == 0)
    return VERB_RUN;
  if (strcmp(word, "link") == 0)
    return VERB_LINK;
  if (strcmp(word, "dump") == 0)
    return VERB_DUMP;
  if (strcmp(word, "why") == 0)
    return VERB_WHY;
  if (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0 || strcmp(word, "help") == 0)
    print_help(command, NULL);
  if (strcmp(word, "--version") == 0)
    print_version(command, NULL);
  fail_misused("unknown command '%s': use run, link, dump or why", word);
}

/* Nothing is torn down: as in any executable, the program's exit handlers and its other threads
 * need their code until the process is gone. */
int main(int argc, char **argv) {
  struct command *command = new_command(argc, argv);
  command->verb = parse_verb(command, argc > 1 ? argv[1] : NULL);
  if (command->verb == VERB_RUN)
    report_as_run();

  word_list arguments = parse_arguments(command, argv + 2, NULL);
  const char *name = find_inputs(command);
  if (command->verb == VERB_RUN)
    install_program_arguments(command, argv, name, arguments);
  configure_features(command);
  finish_link(command, begin_link(command));
  if (command->verb != VERB_RUN)
    exit_after_output();
  exit(run_module(command));
}
