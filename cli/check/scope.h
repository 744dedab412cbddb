/* Answers a check's questions from a graph that has been fixed up. */
#ifndef GRAFT_CLI_CHECK_SCOPE_H
#define GRAFT_CLI_CHECK_SCOPE_H

#include "check/expression.h"
#include "inspect/view.h"

struct check_scope *scope_of_view(const struct view *view);

#endif
