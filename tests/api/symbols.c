/* graft/symbols.h in a host. The command's tests compare the same calls with ld. */
#include "support/support.h"

#include <graft/symbols.h>

static void add_variable(graft_link *link, const char *name, int value) {
  graft_graph *graph = graft_link_graph(link);
  graft_section data = graft_graph_add_section(graph, ".data", GRAFT_DATA);
  graft_block block = graft_graph_add_block(graph, data, &value, sizeof value, sizeof value);
  graft_graph_add_symbol(graph, name, block, 0, sizeof value, GRAFT_SYMBOL_GLOBAL);
}

static bool hide_original(graft_graph *graph, void *unused) {
  (void)unused;
  return graft_graph_hide_symbol(graph, graft_graph_find_symbol(graph, "original"));
}

static void an_alias_outlives_its_hidden_target(void **state) {
  (void)state;
  graft_session *session = graft_session_new(NULL, NULL);
  graft_link *link = graft_link_new(session, NULL, NULL);
  graft_link_allow_duplicates(link);
  add_variable(link, "original", 1);
  add_variable(link, "original", 2);
  graft_link_add_alias(link, "outer", "inner", -3);
  graft_link_add_alias(link, "inner", NULL, 0);
  graft_link_add_alias(link, "inner", "original", 3);
  graft_link_add_alias(link, "number", NULL, 0x1234);
  graft_link_add_pass(link, GRAFT_PRE_PRUNE, hide_original, NULL);
  graft_module *module = graft_link_finish(link, NULL);
  assert_non_null(module);
  assert_null(graft_lookup(module, "original"));
  assert_int_equal(*(int *)graft_lookup(module, "outer"), 1);
  assert_int_equal((uintptr_t)graft_lookup(module, "number"), 0x1234);
  graft_session_free(session);
}

static bool wrap_too_late(graft_graph *graph, void *link) {
  (void)graph;
  return graft_link_wrap(link, "name");
}

static void expect_usage_error(graft_link *link) {
  graft_error *error;
  assert_null(graft_link_finish(link, &error));
  assert_int_equal(graft_error_kind_of(error), GRAFT_ERROR_USAGE);
  graft_error_free(error);
}

static void misuse_fails_the_link(void **state) {
  (void)state;
  graft_session *session = graft_session_new(NULL, NULL);
  assert_false(graft_link_wrap(NULL, "name"));

  graft_link *link = graft_link_new(session, NULL, NULL);
  assert_false(graft_link_add_alias(link, NULL, "target", 0));
  expect_usage_error(link);

  link = graft_link_new(session, NULL, NULL);
  graft_link_add_pass(link, GRAFT_PRE_PRUNE, wrap_too_late, link);
  expect_usage_error(link);

  link = graft_link_new(session, NULL, NULL);
  add_variable(link, "original", 1);
  graft_link_add_pass(link, GRAFT_POST_PRUNE, hide_original, NULL);
  expect_usage_error(link);
  graft_session_free(session);
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(an_alias_outlives_its_hidden_target),
                                     cmocka_unit_test(misuse_fails_the_link)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
