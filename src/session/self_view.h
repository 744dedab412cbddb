/* What linked code sees when it looks at itself: its ELF header, and the names in its backtraces.
 *
 * The loader knows a module only as part of a stub library that has no symbols (see host/region.h).
 * That library's header stands for the module's, and graft supplies the names. */
#ifndef GRAFT_SESSION_SELF_VIEW_H
#define GRAFT_SESSION_SELF_VIEW_H

#include "session/session.h"

#include <dlfcn.h>

/* Defines the import if it is __ehdr_start or _DYNAMIC. Its address comes once there is memory. */
void self_view_define(graft_link *link, const struct import *import);
void self_view_place(graft_link *link);

/* Linked code calls these in place of libc's. `handle` holds the calling module. */
int self_view_dladdr(const void *address, Dl_info *info, graft_module **handle);
int self_view_dladdr1(const void *address, Dl_info *info, void **extra, int flags,
                      graft_module **handle);
char **self_view_backtrace_symbols(void *const *frames, int count, graft_module **handle);
void self_view_backtrace_symbols_fd(void *const *frames, int count, int file,
                                    graft_module **handle);

#endif
