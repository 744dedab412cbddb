/* Symbol versions in the objects that the dynamic loader has loaded. */
#ifndef GRAFT_RUNTIME_VERSIONS_H
#define GRAFT_RUNTIME_VERSIONS_H

#include "runtime/loaded.h"

/* The version that the symbol has or asks for, or NULL if it has none. */
const char *loaded_version(const struct loaded *object, const Elf64_Sym *symbol);

/* The default version of `name` in the library of `map`, if that library also defines the name with
 * no version. Otherwise NULL. ld binds to the first of the two, but dlsym returns the second. */
const char *loaded_version_hidden_by_base(const struct link_map *map, const char *name);

#endif
