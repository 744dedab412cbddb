/* A program whose machine code is too long for a conditional branch to cross on AArch64. */
#include "support/bpf.h"

#include <stdlib.h>

enum {
  STEPS = 120000
};

static void checks_and_jumps_still_reach(void **state) {
  uint64_t *code = calloc(3 * STEPS + 1, sizeof *code), *next = code;
  for (size_t i = 0; i < STEPS; i++) {
    *next++ = 0x0000000000001379; /* r3 = *(u64 *)r1 */
    *next++ = 0x0000000000010315; /* if r3 == 0 goto +1 */
    *next++ = 0x000000000000300f; /* r0 += r3 */
  }
  *next++ = 0x95; /* exit */
  graft_link *link = new_bpf_link(*state, (graft_bpf_options){0});
  graft_bpf_add_code(link, "large", code, (size_t)(next - code) * sizeof *code);
  free(code);
  const graft_bpf_program *program = must_find_program(must_finish(link), NULL);

  for (uint64_t word = 0; word < 3; word++) {
    graft_bpf_run_options input = {sizeof input, .data = &word, .data_size = sizeof word};
    uint64_t sum;
    assert_true(graft_bpf_run(program, &input, &sum, NULL));
    assert_int_equal(sum, word * STEPS);
  }
  graft_error *error;
  graft_bpf_run(program, NULL, &(uint64_t){0}, &error);
  assert_error(error, GRAFT_ERROR_TRAP, "instruction 0 ");
}

int main(void) {
  const struct CMUnitTest tests[] = {IN_SESSION(checks_and_jumps_still_reach)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
