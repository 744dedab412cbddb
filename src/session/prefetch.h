/* Bringing what a small link touches into the cache, all at once. */
#ifndef GRAFT_SESSION_PREFETCH_H
#define GRAFT_SESSION_PREFETCH_H

#include "session/session.h"

/* Call it as a link begins, with the session's lock held. Returns whether the link is cold: it is
 * the first, or the last one ended so long ago that other work has filled the caches. If so, call
 * the next two as well. */
bool prefetch_session_if_cold(graft_session *session);

/* Reads the code and the tables of a small link. Call it with no lock held. */
void prefetch_linker(void);

/* Notes where the link's module went, since the next will go nearby. */
void prefetch_remember(graft_module *module);

#endif
