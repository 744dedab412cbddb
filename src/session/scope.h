/* The symbols that a session offers to its links. Safe from any thread. */
#ifndef GRAFT_SESSION_SCOPE_H
#define GRAFT_SESSION_SCOPE_H

#include "session/session.h"

/* Asks the host's definitions, the published modules and the host's resolver, in that order, on
 * behalf of `module`. If the answer is another module's, *provider is set and `module` now depends
 * on it. */
bool scope_find(graft_module *module, struct import *import, graft_module **provider,
                graft_error **error);

/* What graft_define or a published module other than `except` offers at run time, or NULL. */
void *scope_lookup(graft_session *session, struct name name, const graft_module *except);

/* The address of a symbol in the process's global scope; false if there is none. */
bool scope_find_in_process(graft_session *session, struct name name, uint64_t *address);

/* Drops the remembered answers, which an executable's start makes untrue. */
void scope_forget_process(graft_session *session);

/* Call these with the session's lock held. */
bool scope_publish(graft_module *module, graft_error **error);
void scope_withdraw(graft_module *module);

void scope_free(graft_session *session);

#endif
