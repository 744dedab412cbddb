/* graft/error.h */
#include "support/support.h"

#include <graft/error.h>
#include <graft/graph.h>
#include <string.h>

static void names_are_parts_whatever_they_hold(void **state) {
  (void)state;
  static const char *const names[] = {"plain", "it's\ttabbed", "'%s'"};
  static const char *const shown[] = {"plain", "it's\\x09tabbed", "'%s'"};
  graft_session *session = graft_session_new(NULL, NULL);
  graft_link *link = graft_link_new(session, NULL, NULL);
  for (size_t i = 0; i < 3; i++)
    graft_link_add_root(link, names[i]);
  graft_error *error;
  assert_null(graft_link_finish(link, &error));
  graft_error_part part = {.size = sizeof part};
  for (size_t i = 0; i < 3; i++) {
    assert_true(graft_error_get_part(error, i, &part));
    assert_int_equal(part.kind, GRAFT_PART_NAME);
    assert_int_equal(part.length, strlen(shown[i]));
    assert_memory_equal(graft_error_message(error) + part.offset, shown[i], part.length);
  }
  assert_false(graft_error_get_part(error, 3, &part));
  assert_false(graft_error_get_part(NULL, 0, &part));
  uint64_t bytes;
  uint64_t alignment;
  assert_false(graft_error_get_static_tls(error, &bytes, &alignment));
  assert_false(graft_error_get_static_tls(NULL, &bytes, &alignment));
  graft_error_free(error);
  graft_session_free(session);
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(names_are_parts_whatever_they_hold)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
