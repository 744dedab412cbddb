/* What linked code sees when it looks at itself: its ELF header, and the names in its backtraces.
 *
 * The loader knows a module only as part of a stub library that has no symbols (see
 * runtime/memory/region.h). That library's header stands for the module's, and graft supplies the
 * names. */
#ifndef GRAFT_BACKEND_NATIVE_DLADDR_SHIMS_H
#define GRAFT_BACKEND_NATIVE_DLADDR_SHIMS_H

#include "runtime/loader_calls.h"
#include "session/session.h"

/* Defines the import, and returns true, if it is __ehdr_start or _DYNAMIC. dladdr_shims_place gives
 * it its address, once the module has memory. */
bool dladdr_shims_define(graft_link *link, struct import *import);
void dladdr_shims_place(graft_link *link);

/* Linked code calls these in place of libc's. `handle` holds the calling module. */
int dladdr_shims_dladdr(const void *address, Dl_info *info, graft_module **handle);
int dladdr_shims_dladdr1(const void *address, Dl_info *info, void **extra, int flags,
                         graft_module **handle);
char **dladdr_shims_backtrace_symbols(void *const *frames, int count, graft_module **handle);
void dladdr_shims_backtrace_symbols_fd(void *const *frames, int count, int file,
                                       graft_module **handle);

#endif
