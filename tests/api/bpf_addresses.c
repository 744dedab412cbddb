/* A BPF module takes the addresses that it needs, and can still grow. */
#include "support/bpf.h"
#include "support/host.h"

#include <stdlib.h>
#include <sys/resource.h>

enum {
  MODULES = 1000,
  LARGE_INPUT = 32 << 20,
};

static void many_modules_fit_under_a_limit(void **state) {
  struct file object = compile_bpf("long last(char *data, long size) { return data[size - 1]; }");
  static graft_module *modules[MODULES];
  struct rlimit limit;
  getrlimit(RLIMIT_AS, &limit);
  /* A sanitizer has terabytes of shadow memory. */
  limit.rlim_cur = resources_now().mapped_bytes + ((rlim_t)2 << 30);
  assert_int_equal(setrlimit(RLIMIT_AS, &limit), 0);
  for (size_t i = 0; i < MODULES; i++)
    modules[i] = must_load(*state, "last.o", object);

  char *input = calloc(LARGE_INPUT, 1);
  assert_non_null(input);
  input[LARGE_INPUT - 1] = 7;
  graft_bpf_run_options options = {.data = input, .data_size = LARGE_INPUT};
  assert_int_equal(must_run_with(modules[0], "last", options), 7);
  assert_int_equal(must_run_with(modules[MODULES / 2], "last", options), 7);
  free(input);
}

int main(void) {
  const struct CMUnitTest tests[] = {IN_SESSION(many_modules_fit_under_a_limit)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
