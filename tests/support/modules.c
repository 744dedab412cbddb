#include "support/support.h"

int set_up_session(void **state) {
  *state = graft_session_new(NULL, NULL);
  return *state == NULL;
}

int tear_down_session(void **state) {
  graft_session_free(*state);
  return 0;
}

graft_module *must_load(graft_session *session, const char *name, struct file object) {
  graft_error *error = NULL;
  graft_module *module = graft_load(session, name, object.bytes, object.size, &error);
  assert_no_error(error);
  assert_non_null(module);
  return module;
}

graft_error *must_refuse(graft_session *session, struct file object) {
  graft_error *error;
  assert_null(graft_load(session, "bad.o", object.bytes, object.size, &error));
  return error;
}

graft_module *must_finish(graft_link *link) {
  graft_error *error;
  graft_module *module = graft_link_finish(link, &error);
  assert_no_error(error);
  return module;
}

void *must_lookup(const graft_module *module, const char *symbol) {
  void *address = graft_lookup(module, symbol);
  if (!address)
    fail_msg("%s does not export '%s'", graft_module_name(module), symbol);
  return address;
}

int call(const graft_module *module, const char *function) {
  return ((int (*)(void))must_lookup(module, function))();
}
