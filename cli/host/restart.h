#ifndef GRAFT_CLI_RESTART_H
#define GRAFT_CLI_RESTART_H

#include "command.h"

/* Starts the command again with executable stacks. Returns if it cannot, or has done so before. */
void restart_with_exec_stack(const struct command *command);

#endif
