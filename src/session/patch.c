/* graft_patch. */
#include "session/session.h"

#include <graft/code.h>

bool graft_patch(graft_module *module, const void *address, const void *bytes, size_t size,
                 graft_error **error) {
  error_reset(error);
  if (!module || !bytes)
    return error_set(error, GRAFT_ERROR_USAGE, "graft_patch needs a module and bytes");
  graft_session *session = module->session;
  session_lock(session);
  graft_module *holder = module_holding(session, (uintptr_t)address);
  bool is_inside =
      holder && (holder == module || holder->parent == module) && holder->backend->runs_in_place;
  if (is_inside)
    module_hold(holder);
  session_unlock(session);
  if (!is_inside)
    return error_set(error, GRAFT_ERROR_USAGE, "cannot patch %s: %p is not in its native code",
                     module->name, address);
  bool is_patched =
      memory_patch(&session->memory, &holder->allocation, (uintptr_t)address, bytes, size, error);
  module_release(holder);
  return is_patched;
}
