/* Compiled BPF has its jumps padded on some x86-64 processors only. This tests that on any. */
#include "support/random_bpf.h"

#ifdef __x86_64__
#include "arch/x86_64/host/bpf/erratum.h"

static void engines_agree_either_way(void **state) {
  (void)state;
  x86_jump_erratum = ERRATUM_PRESENT;
  assert_engines_agree(1, 1000);
  x86_jump_erratum = ERRATUM_ABSENT;
  assert_engines_agree(1, 1000);
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(engines_agree_either_way)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
#else
int main(void) {
  return EXIT_SKIPPED;
}
#endif
