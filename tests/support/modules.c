#include "support/support.h"

graft_module *must_load(graft_session *session, const char *name, struct file object) {
  graft_error *error = NULL;
  graft_module *module = graft_load(session, name, object.bytes, object.size, &error);
  assert_no_error(error);
  assert_non_null(module);
  return module;
}

void *must_lookup(const graft_module *module, const char *symbol) {
  void *address = graft_lookup(module, symbol);
  if (!address)
    fail_msg("%s does not export '%s'", graft_module_name(module), symbol);
  return address;
}
