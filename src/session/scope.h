/* The symbols that a session supplies to its links. Safe from any thread. */
#ifndef GRAFT_SESSION_SCOPE_H
#define GRAFT_SESSION_SCOPE_H

#include "session/session.h"

/* Looks in the host's definitions and then the published modules, on behalf of `module`. If another
 * module defines the symbol, *provider is set and `module` now depends on it. */
bool scope_find(graft_module *module, struct import *import, graft_module **provider,
                graft_error **error);

/* The same for the host's resolver, if it has one. */
bool scope_ask_resolver(graft_link *link, struct import *import);

/* After linking: the address from graft_define, or in a published module other than `except`, which
 * may be NULL. Sets *provider to the module that holds it, or NULL. */
void *scope_lookup(graft_session *session, struct name name, const graft_module *except,
                   graft_module **provider);

/* The address of a symbol in the process's global scope; false if there is none. */
bool scope_find_in_process(graft_session *session, struct name name, uint64_t *address);

/* Empties the dlsym cache. Starting a module as the executable changes what dlsym returns. */
void scope_forget_process(graft_session *session);

/* Call these with the session's lock held. */
bool scope_publish(graft_module *module, graft_error **error);
void scope_withdraw(graft_module *module);

void scope_free(graft_session *session);

#endif
