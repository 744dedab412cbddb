/* Functions that linked code gets from graft instead of from libc, because they must know which
 * module is calling. */
#ifndef GRAFT_BACKEND_NATIVE_SHIMS_H
#define GRAFT_BACKEND_NATIVE_SHIMS_H

#include "session/session.h"

/* Binds the import, and returns true, if it names one of them. */
bool shims_find(graft_link *link, struct import *import);

/* The same for those that no other definition could stand in for, not even the host's. */
bool shims_find_for_thread_locals(struct import *import);

/* Whether the name is one of the latter. */
bool shims_are_reserved(const char *name);

#endif
