/* Functions that linked code gets from graft instead of from libc, because they must know which
 * module is calling. */
#ifndef GRAFT_SESSION_SHIMS_H
#define GRAFT_SESSION_SHIMS_H

#include "session/session.h"

/* Answers the import if it names one of them. */
bool shims_find(struct import *import);

#endif
