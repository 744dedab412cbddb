/* Reading a shared library's symbols from its file, to decide whether to load it. */
#ifndef GRAFT_FORMAT_ELF_SHARED_LIBRARY_H
#define GRAFT_FORMAT_ELF_SHARED_LIBRARY_H

#include "base/bytes.h"

/* Whether `is_wanted` accepts one of the library's definitions. `is_default` is false for one that
 * only a reference with a version can use. A file whose symbol table cannot be found or read counts
 * as wanted, which leaves the dynamic loader to judge it. */
bool elf_library_defines_any(struct bytes file,
                             bool (*is_wanted)(void *context, const char *name, bool is_default),
                             void *context);

#endif
