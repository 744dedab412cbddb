/* GRAFT_INPUT_AS_NEEDED. */
#ifndef GRAFT_SESSION_AS_NEEDED_H
#define GRAFT_SESSION_AS_NEEDED_H

#include "link/link.h"

/* Whether the shared library in `file` defines a symbol that the link strongly needs at this point,
 * and that none of the libraries which are open already defines. On failure it sets the graph's
 * error and returns false. */
bool library_is_needed(struct link *link, struct bytes file, bool is_fallback);

#endif
