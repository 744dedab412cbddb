#include "harness/links.h"

static void *open_session(void) {
  graft_error *error;
  graft_session *session = graft_session_new(NULL, &error);
  check(error);
  return session;
}

static void *load(void *session, const struct workload *workload) {
  const struct file *object = &workload->object;
  graft_error *error;
  graft_module *module = graft_load(session, object->path, object->bytes, object->size, &error);
  check(error);
  return module;
}

static void *lookup(void *session, void *module, const char *symbol) {
  (void)session;
  return graft_lookup(module, symbol);
}

static void unload(void *session, void *module) {
  (void)session;
  graft_error *error;
  graft_unload(module, &error);
  check(error);
}

const struct linker graft_linker = {"graft", open_session, NULL, load, lookup, unload};
