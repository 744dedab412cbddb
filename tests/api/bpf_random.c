/* Seeded random programs must do the same on both engines: the same result or the same trap, and
 * the same memory.
 *
 *   api_bpf_random [FIRST_SEED COUNT] */
#include "support/random_bpf.h"

#include <stdlib.h>

static uint64_t first_seed = 1, seed_count = 4000;

static void engines_agree(void **state) {
  (void)state;
  assert_engines_agree(first_seed, seed_count);
}

int main(int argc, char **argv) {
  if (argc == 3) {
    first_seed = strtoull(argv[1], NULL, 0);
    seed_count = strtoull(argv[2], NULL, 0);
  }
  const struct CMUnitTest tests[] = {cmocka_unit_test(engines_agree)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
