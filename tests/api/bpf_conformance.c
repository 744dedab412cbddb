/* The vectors of bpf_conformance, on both engines. Each line of the file has a name, bytecode,
 * input memory, and the expected r0 or "error", in hexadecimal with tabs between. */
#include "support/bpf.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define VECTORS SOURCE_ROOT "/../shared/bpf-isa/vectors.tsv"

/* In place. */
static size_t decode_hex(char *text) {
  size_t size = strlen(text) / 2;
  for (size_t i = 0; i < size; i++)
    text[i] = (char)strtoul((char[]){text[2 * i], text[2 * i + 1], '\0'}, NULL, 16);
  return size;
}

static uint64_t first_argument(graft_bpf_call *call, const uint64_t arguments[5], void *context) {
  (void)call;
  (void)context;
  return arguments[0];
}

static void check_vector(graft_session *session, graft_bpf_options options, char *line) {
  const char *name = strsep(&line, "\t");
  char *code = strsep(&line, "\t"), *memory = strsep(&line, "\t");
  assert_non_null(line);
  graft_link *link = new_bpf_link(session, options);
  graft_bpf_add_helper(link, 5, first_argument, NULL);
  graft_bpf_add_code(link, name, code, decode_hex(code));
  graft_error *error;
  graft_module *module = graft_link_finish(link, &error);
  if (strncmp(line, "error", 5) == 0) {
    assert_error(error, GRAFT_ERROR_MALFORMED, name);
    return;
  }
  assert_no_error(error);

  graft_bpf_run_options input = {sizeof input, .data = memory, .data_size = decode_hex(memory)};
  uint64_t result = 0;
  graft_bpf_run(must_find_program(module, NULL), &input, &result, &error);
  assert_no_error(error);
  if (result != strtoull(line, NULL, 16))
    fail_msg("%s gave %jx, not %s", name, (uintmax_t)result, line);
  assert_true(graft_unload(module, NULL));
}

static void check_vectors(void **state) {
  graft_session *session = graft_session_new(NULL, NULL);
  FILE *file = fopen(VECTORS, "r");
  assert_non_null(file);
  char *line = NULL;
  size_t room = 0, count = 0;
  for (; getline(&line, &room, file) > 0; count++)
    check_vector(session, *(graft_bpf_options *)*state, line);
  assert_true(count > 300);
  free(line);
  fclose(file);
  graft_session_free(session);
}

int main(void) {
  if (access(VECTORS, R_OK) != 0) {
    puts("skipped: " VECTORS " is absent");
    return EXIT_SKIPPED;
  }
  const struct CMUnitTest tests[] = {
      {"compiled", check_vectors, .initial_state = &(graft_bpf_options){0}},
      {"budgeted", check_vectors, .initial_state = &(graft_bpf_options){.max_steps = 1 << 20}},
      {"interpreted", check_vectors,
       .initial_state = &(graft_bpf_options){.flags = GRAFT_BPF_INTERPRET}},
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
