/* The steps that graft, graft-launcher and the launcher's executables share. */
#include "command.h"

#include "host/processor.h"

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

struct command *new_command(int argc, char **argv) {
  static struct command command = {
      .verb = VERB_LINK,
      .session_options.size = sizeof command.session_options,
      .link_options = {.size = sizeof command.link_options, .flags = GRAFT_LINK_DEFER_START},
  };
  command.machine = host_processor.machine;
  undo_restart();
  command.original_argv = (char **)allocate((size_t)argc + 1, sizeof *argv);
  memcpy((void *)command.original_argv, (void *)argv, (size_t)argc * sizeof *argv);
  return &command;
}

void configure_features(struct command *command) {
  CALL_HOOKS(configure, command);
}

graft_link *begin_link(struct command *command) {
  graft_error *error;
  command->session = graft_session_new(&command->session_options, &error);
  if (!command->session)
    fail_with(error);
  graft_link *link = graft_link_new(command->session, &command->link_options, &error);
  if (!link)
    fail_with(error);
  CALL_HOOKS(prepare, command, link);
  return link;
}

void finish_link(struct command *command, graft_link *link) {
  graft_error *error;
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

int run_module(struct command *command) {
  int status;
  for (const struct feature *const *feature = features; *feature; feature++)
    if ((*feature)->run && (*feature)->run(command, &status))
      return status;
  return run_program(command);
}
