/* The graft command. command.h shows how its parts fit. */
#include "command.h"
#include "host/processor.h"

#include <stdlib.h>
#include <string.h>

const struct feature *const features[] = {
#define FEATURE(name) &name##_feature,
#include "feature_list.h"
    NULL};

#define CALL_HOOKS(hook, ...)                                                                      \
  for (const struct feature *const *feature = features; *feature; feature++)                       \
    if ((*feature)->hook)                                                                          \
  (*feature)->hook(__VA_ARGS__)

bool is_for_this_process(const struct command *command) {
  return command->machine == host_processor.machine && !command->is_foreign;
}

void prepare_reload(struct command *command, graft_link *link) {
  CALL_HOOKS(prepare_reload, command, link);
}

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

static void link_module(struct command *command) {
  graft_error *error;
  command->session = graft_session_new(&command->session_options, &error);
  if (!command->session)
    fail_with(error);
  graft_link *link = graft_link_new(command->session, &command->link_options, &error);
  if (!link)
    fail_with(error);
  CALL_HOOKS(prepare, command, link);
  command->module = graft_link_finish(link, &error);
  if (!command->module) {
    CALL_HOOKS(failed, command, error);
    report_error(error);
    CALL_HOOKS(explain, command, error);
    graft_error_free(error);
    exit_as_failed();
  }
  CALL_HOOKS(linked, command);
}

static int run_module(struct command *command) {
  int status;
  for (const struct feature *const *feature = features; *feature; feature++)
    if ((*feature)->run && (*feature)->run(command, &status))
      return status;
  return run_program(command);
}

/* Nothing is torn down: as in any executable, the program's exit handlers and its other threads
 * need their code until the process is gone. */
int main(int argc, char **argv) {
  static struct command command = {
      .verb = VERB_LINK,
      .session_options.size = sizeof command.session_options,
      .link_options = {.size = sizeof command.link_options, .flags = GRAFT_LINK_DEFER_START},
  };
  command.machine = host_processor.machine;
  undo_restart();
  command.original_argv = (char **)allocate((size_t)argc + 1, sizeof *argv);
  memcpy((void *)command.original_argv, (void *)argv, (size_t)argc * sizeof *argv);
  command.verb = parse_verb(&command, argc > 1 ? argv[1] : NULL);
  if (command.verb == VERB_RUN)
    report_as_run();

  word_list arguments = parse_arguments(&command, argv + 2, NULL);
  const char *name = find_inputs(&command);
  if (command.verb == VERB_RUN)
    install_program_arguments(&command, argv, name, arguments);
  CALL_HOOKS(configure, &command);
  link_module(&command);
  if (command.verb != VERB_RUN)
    exit_after_output();
  exit(run_module(&command));
}
