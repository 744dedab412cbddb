/* Whatever an input claims, a session stays under its memory_limit, and still works afterwards. */
#include "support/support.h"

enum {
  LIMIT = 8 << 20
};

static void check_refused(struct file object) {
  graft_session_options options = {.size = sizeof options, .memory_limit = LIMIT};
  graft_session *session = graft_session_new(&options, NULL);
  graft_error *error;
  assert_null(graft_load(session, "large.o", object.bytes, object.size, &error));
  assert_error(error, GRAFT_ERROR_NO_MEMORY, "memory limit");

  must_lookup(must_load(session, "small.o", compile_c("int small;")), "small");
  graft_session_stats stats = {.size = sizeof stats};
  graft_session_get_stats(session, &stats);
  assert_in_range(stats.peak_bytes, 1, LIMIT);
  graft_session_free(session);
}

static void test_elf(void **state) {
  (void)state;
  check_refused(assemble(".comm zeros, 0x8000000000\n"));
  check_refused(assemble(".bss; .p2align 30; .zero 1\n"));
  check_refused(assemble(".section .tbss, \"awT\", @nobits; .zero 0x10000000\n"));
}

static void test_macho(void **state) {
  (void)state;
  check_refused(compile("clang-22 -target " BY_HOST("x86_64", "arm64") "-apple-macos11 -x c",
                        "char zeros[1 << 30];"));
}

static void test_bpf(void **state) {
  (void)state;
  static const char compiler[] = "clang-22 -target bpf -g -x c";
  check_refused(compile(compiler, "char zeros[1 << 28];"));
  check_refused(compile(compiler,
                        "struct { int (*type)[3], (*max_entries)[1 << 26], *key, *value; }"
                        "programs __attribute__((section(\".maps\")));"));
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(test_elf),
      cmocka_unit_test(test_macho),
      cmocka_unit_test(test_bpf),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
