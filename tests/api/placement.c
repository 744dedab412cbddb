/* Modules that must be near an address which the kernel would not choose. The test is a PIE, whose
 * loader ignores a library's preferred address before glibc 2.36. */
#include "support/host.h"

#include <stdio.h>
#include <sys/mman.h>

long host_variable = 42;

static const char source[] = "__attribute__((visibility(\"hidden\"))) extern long variable;\n"
                             "char padding[PADDING]; long get(void) { return variable; }";

static void link_near(long *variable) {
  struct resources before = resources_now();
  graft_session *session = must_open((graft_session_options){0});
  assert_true(graft_define(session, "variable", variable, NULL));
  for (int padding = 1; padding <= 1000000; padding *= 1000) {
    char compiler[64];
    snprintf(compiler, sizeof compiler, "gcc -O2 -fPIE -DPADDING=%d -x c", padding);
    assert_int_equal(call_long(must_load(session, "near.o", compile(compiler, source)), "get"), 42);
  }
  graft_session_free(session);
  assert_int_equal(resources_now().libraries, before.libraries);
  assert_true(IS_SANITIZED || resources_now().mapped_bytes < before.mapped_bytes + (1 << 30));
}

static void near_the_executable(void **state) {
  (void)state;
  link_near(&host_variable);
}

static void near_a_low_address(void **state) {
  (void)state;
  long *variable = mmap((void *)0x50000000, sizeof *variable, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  assert_true(variable != MAP_FAILED);
  *variable = 42;
  link_near(variable);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(near_the_executable),
      cmocka_unit_test(near_a_low_address),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
