/* What an import of a Mach-O object means on this system. Safe from any thread. */
#ifndef GRAFT_FEATURE_DARWIN_ABI_DARWIN_H
#define GRAFT_FEATURE_DARWIN_ABI_DARWIN_H

#include "base/name.h"

/* Either a function or variable of graft's, or the name of this system's that is identical. */
struct darwin_binding {
  const void *shim;
  const char *host_name;
};

/* Looks a name up in the table of macOS's C library. */
bool darwin_find(struct name name, struct darwin_binding *binding);

/* A few names are bound differently if the program is to have the wrapped streams of streams.h. The
 * first call tells whether this is one of them, and the second looks it up. */
bool darwin_depends_on_streams(struct name name);
bool darwin_find_for_wrapped_streams(struct name name, struct darwin_binding *binding);

/* As darwin_find, for the part that clang uses on its own, and so even with this system's headers.
 */
bool darwin_find_compiler_support(const char *name, struct darwin_binding *binding);

/* These two tell what must not be bound by name. The first also covers a function of libc that
 * something else has taken over, and the second glibc's other libraries. */
bool darwin_libc_has(const char *name);
bool darwin_is_in_glibc(uint64_t address);

#endif
