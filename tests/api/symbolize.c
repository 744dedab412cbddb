/* From an address back to a module and a symbol. */
#include "support/support.h"

static const char source[] = "static int quiet(int x) { return x * 3 + 1; }\n"
                             "void *address_of_quiet(void) { return quiet; }\n"
                             "char table[SIZE] = {1};\n";

static graft_location locate(graft_session *session, const char *address) {
  graft_location location = {.size = sizeof location};
  bool is_found = graft_symbolize(session, address, &location);
  assert_int_equal(is_found, location.module != NULL);
  return location;
}

static void check_session(uint64_t flags, const char *compiler) {
  graft_session *session = graft_session_new(
      &(graft_session_options){sizeof(graft_session_options), .flags = flags}, NULL);
  struct file object = compile(compiler, source);
  graft_module *modules[] = {must_load(session, "a.o", object), must_load(session, "b.o", object)};
  for (size_t i = 0; i < 2; i++) {
    const char *table = must_lookup(modules[i], "table");
    const char *quiet = ((void *(*)(void))must_lookup(modules[i], "address_of_quiet"))();
    graft_location location = locate(session, table + 99);
    assert_ptr_equal(location.module, modules[i]);
    assert_string_equal(location.symbol, "table");
    assert_int_equal(location.offset, 99);

    location = locate(session, quiet + 2);
    assert_ptr_equal(location.module, modules[i]);
    if (flags & GRAFT_SESSION_KEEP_LOCAL_NAMES)
      assert_string_equal(location.symbol, "quiet");
    else
      assert_null(location.symbol);
    assert_true(graft_unload(modules[i], NULL));
    assert_null(locate(session, quiet).module);
  }
  assert_null(locate(session, source).module);
  graft_session_free(session);
}

static void exports_are_always_named(void **state) {
  (void)state;
  check_session(0, "gcc -fPIC -DSIZE=100 -x c");
}

static void static_functions_are_named_on_request(void **state) {
  (void)state;
  check_session(GRAFT_SESSION_KEEP_LOCAL_NAMES, "gcc -fPIC -DSIZE=1000000 -x c");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(exports_are_always_named),
      cmocka_unit_test(static_functions_are_named_on_request),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
