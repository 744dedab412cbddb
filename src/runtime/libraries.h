/* Shared libraries and the process's symbols, through the dynamic loader. */
#ifndef GRAFT_RUNTIME_LIBRARIES_H
#define GRAFT_RUNTIME_LIBRARIES_H

#include "base/name.h"

#include <graft/graft.h>

void *library_open(const char *name, bool is_global, graft_error **error);
void library_close(void *library);

/* The loader's record of an open library. */
struct link_map *library_map(void *library);

/* Looks in a library and those that it needs or, given NULL, in the process's global scope. A name
 * may end in @VERSION. */
bool library_find(void *library, struct name name, uint64_t *address);

/* Whether the library defines the symbol itself, rather than one that it needs. */
bool library_defines(void *library, const char *symbol);

/* libgcc's helpers, such as __udivti3, for a host that was not linked with them. */
bool library_find_compiler_helper(struct name name, uint64_t *address);

#endif
