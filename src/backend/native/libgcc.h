/* The helpers that compilers call unasked, such as __udivti3, in a host that was not linked with
 * them. Most are in libgcc_s. The rest are only in libgcc.a, which becomes the last fallback. */
#ifndef GRAFT_BACKEND_NATIVE_LIBGCC_H
#define GRAFT_BACKEND_NATIVE_LIBGCC_H

#include "session/session.h"

/* The last step of the search order: looks in libgcc_s. */
bool libgcc_find(graft_link *link, struct import *import);

/* inputs_open_fallback, and then libgcc.a if a helper is still missing. */
bool libgcc_open_fallback(struct link *inner, const struct input **archive, bool *done);

#endif
