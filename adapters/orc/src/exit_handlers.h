/* Static destructors and atexit handlers of linked code.
 *
 * LLJIT's platform defines __cxa_atexit, and runs the handlers in LLJIT::deinitialize. Left to it,
 * they would never run in a host that does not call that, and would call freed code after a
 * resource tracker's removal. So linked code calls the functions below, which give each handler
 * both to ORC's __cxa_atexit and to the module. Whichever asks first runs it. */
#ifndef GRAFT_ORC_EXIT_HANDLERS_H
#define GRAFT_ORC_EXIT_HANDLERS_H

#include <graft/graft.h>

namespace graft::orc {

/* It lies in the module's own data, so it lasts as long as the code that may use it. */
struct ExitContext {
  graft_module *module;
  void *hosts_cxa_atexit; /* what ORC has under that name, or null */
  void *hosts_dso_handle;
};

/* Thunks add the last argument. */
int linked_cxa_atexit(void (*handler)(void *), void *argument, void *dso_handle,
                      const ExitContext *context);
int linked_atexit(void (*handler)(void *), const ExitContext *context);

} // namespace graft::orc

#endif
