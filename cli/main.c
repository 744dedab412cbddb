/* The graft command. command.h shows how its parts fit. */
#include "command.h"

#include <stdlib.h>
#include <string.h>

/* clang-format off */
const struct feature *const features[] = {
    &restart_feature,
    &inputs_feature,
    &runtimes_feature,
    &linking_feature,
    &exec_stack_feature,
    &watch_feature,
    &bpf_feature,
    &tools_feature,
    &crash_feature,
    &image_feature,
    &map_feature,
    &stats_feature,
    &check_feature,
    &dump_feature,
    &why_feature,
    &help_feature,
    NULL,
};
/* clang-format on */

#define CALL_HOOKS(hook, ...)                                                                      \
  for (const struct feature *const *feature = features; *feature; feature++)                       \
    if ((*feature)->hook)                                                                          \
  (*feature)->hook(__VA_ARGS__)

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
    fail_with(error);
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
      .machine = GRAFT_MACHINE_X86_64,
      .session_options.size = sizeof command.session_options,
      .link_options = {.size = sizeof command.link_options, .flags = GRAFT_LINK_DEFER_START},
  };
  undo_restart();
  command.original_argv = (char **)allocate((size_t)argc + 1, sizeof *argv);
  memcpy((void *)command.original_argv, (void *)argv, (size_t)argc * sizeof *argv);
  command.verb = parse_verb(&command, argc > 1 ? argv[1] : NULL);
  if (command.verb == VERB_RUN)
    report_as_run();

  word_list arguments = parse_arguments(&command, argv + 2);
  const char *name = find_inputs(&command);
  if (command.verb == VERB_RUN)
    adopt_program_arguments(&command, argv, name, arguments);
  CALL_HOOKS(configure, &command);
  link_module(&command);
  if (command.verb != VERB_RUN)
    exit_after_output();
  exit(run_module(&command));
}
