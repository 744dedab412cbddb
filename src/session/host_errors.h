#ifndef GRAFT_SESSION_HOST_ERRORS_H
#define GRAFT_SESSION_HOST_ERRORS_H

#include <graft/graft.h>

/* Sets an error to a host's message, whose later lines become hints. An earlier error stays as it
 * is. Returns false. */
bool fail_with_lines(graft_error **error, graft_error_kind kind, const char *message);

#endif
