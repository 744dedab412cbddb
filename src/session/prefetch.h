/* Bringing what a small link touches into the cache, all at once. */
#ifndef GRAFT_SESSION_PREFETCH_H
#define GRAFT_SESSION_PREFETCH_H

#include "session/session.h"

/* Reads the code, the tables and the session's memory that a small link uses. Call it as a cold
 * link begins, with no lock held. */
void prefetch_for_link(graft_session *session);

/* Notes where the link's module went, since the next will go nearby. */
void prefetch_remember(graft_module *module);

#endif
