/* The load-time check, and the instructions that no compiler writes. */
#include "support/bpf.h"

#define I(opcode, dst, src, offset, imm)                                                           \
  ((uint64_t)(opcode) | (dst) << 8 | (src) << 12 | (uint64_t)(uint16_t)(offset) << 16 |            \
   (uint64_t)(uint32_t)(imm) << 32)
#define EXIT I(0x95, 0, 0, 0, 0)
#define CODE(...) (const uint64_t[]){__VA_ARGS__}, sizeof((uint64_t[]){__VA_ARGS__})

static graft_module *link_code(graft_session *session, uint64_t flags, const uint64_t *code,
                               size_t size, graft_error **error) {
  graft_link *link = new_bpf_link(session, (graft_bpf_options){.flags = flags});
  graft_bpf_add_code(link, "code", code, size);
  return graft_link_finish(link, error);
}

static void expect_refusal(graft_error_kind kind, const char *text, const uint64_t *code,
                           size_t size) {
  graft_session *session = graft_session_new(NULL, NULL);
  graft_error *error;
  assert_null(link_code(session, 0, code, size, &error));
  assert_error(error, kind, text);
  graft_session_free(session);
}

static void expect_rejection(const char *text, const uint64_t *code, size_t size) {
  expect_refusal(GRAFT_ERROR_MALFORMED, text, code, size);
}

static void bad_instructions_are_rejected(void **state) {
  (void)state;
  expect_rejection("instruction 1 in 'code': there is no such instruction", CODE(EXIT, 0xff, EXIT));
  expect_rejection("no such instruction", CODE(0, EXIT));
  expect_rejection("no such instruction", CODE(I(0x99, 0, 1, 0, 0), EXIT));
  expect_rejection("no such register", CODE(I(0xb7, 11, 0, 0, 0), EXIT));
  expect_rejection("no such atomic", CODE(I(0xdb, 1, 2, 0, 0x10), EXIT));
  expect_rejection("no such atomic", CODE(I(0xd3, 1, 2, 0, 0), EXIT));
  expect_rejection("16, 32 or 64", CODE(I(0xdc, 1, 0, 0, 8), EXIT));
  expect_rejection("reserved", CODE(I(0x07, 1, 0, 1, 0), EXIT));
  expect_rejection("reserved", CODE(I(0x37, 1, 0, 2, 1), EXIT));
  expect_rejection("reserved", CODE(I(0xbc, 1, 2, 32, 0), EXIT));
  expect_rejection("reserved", CODE(I(0x0d, 1, 0, 0, 1)));
  expect_rejection("reserved", CODE(I(0x8d, 0, 0, 0, 2), EXIT));
  expect_rejection("second half", CODE(I(0x18, 0, 0, 0, 0), EXIT));
  expect_rejection("second half", CODE(EXIT, I(0x18, 0, 0, 0, 0)));
}

static void r10_is_read_only(void **state) {
  (void)state;
  expect_rejection("r10 is read-only", CODE(I(0x07, 10, 0, 0, 8), EXIT));
  expect_rejection("r10 is read-only", CODE(I(0x79, 10, 1, 0, 0), EXIT));
  expect_rejection("r10 is read-only", CODE(I(0x18, 10, 0, 0, 0), 0, EXIT));
  expect_rejection("r10 is read-only", CODE(I(0xdb, 1, 10, 0, 0xe1), EXIT));
  expect_rejection("r10 is read-only", CODE(I(0xdb, 10, 1, 0, 0x100), EXIT));
}

static void jumps_stay_on_instructions(void **state) {
  (void)state;
  expect_rejection("out of the program", CODE(I(0x05, 0, 0, 1, 0), EXIT));
  expect_rejection("out of the program", CODE(I(0x15, 0, 0, -2, 0), EXIT));
  expect_rejection("out of the program", CODE(I(0x06, 0, 0, 0, INT32_MAX), EXIT));
  expect_rejection("outside the program", CODE(I(0x85, 0, 1, 0, -2), EXIT));
  expect_rejection("middle of a lddw", CODE(I(0x05, 0, 0, 1, 0), I(0x18, 0, 0, 0, 0), 0, EXIT));
  expect_rejection("middle of a lddw", CODE(I(0x18, 0, 0, 0, 0), 0, I(0xe5, 0, 0, -2, 0), EXIT));
  expect_rejection("run off its end", CODE(I(0xb7, 0, 0, 0, 0)));
}

static void kernel_objects_are_refused(void **state) {
  (void)state;
  expect_refusal(GRAFT_ERROR_UNSUPPORTED, "file descriptor", CODE(I(0x18, 1, 1, 0, 3), 0, EXIT));
  expect_refusal(GRAFT_ERROR_UNSUPPORTED, "BTF id", CODE(I(0x85, 0, 2, 0, 3), EXIT));
  expect_refusal(GRAFT_ERROR_UNSUPPORTED, "helper 9999 is", CODE(I(0x85, 0, 0, 0, 9999), EXIT));
}

/* `trap` is NULL if the result is expected. */
static void expect_run(uint64_t expected, const char *trap, const uint64_t *code, size_t size) {
  graft_session *session = graft_session_new(NULL, NULL);
  for (uint64_t flags = 0; flags <= GRAFT_BPF_INTERPRET; flags++) {
    graft_bpf_run_options options = {sizeof options, .data = "\1\2\3\4\5\6", .data_size = 6};
    graft_error *error;
    graft_module *module = link_code(session, flags, code, size, &error);
    assert_no_error(error);
    uint64_t result = 0;
    graft_bpf_run(must_find_program(module, NULL), &options, &result, &error);
    if (trap)
      assert_error(error, GRAFT_ERROR_TRAP, trap);
    else
      assert_no_error(error);
    assert_int_equal(result, expected);
  }
  graft_session_free(session);
}

static void rare_instructions_run(void **state) {
  (void)state;
  /* The packet loads of classic BPF, which end the run with zero if they miss. */
  expect_run(0x02030405, NULL, CODE(I(0x20, 0, 0, 0, 1), EXIT));
  expect_run(0x0506, NULL, CODE(I(0xb7, 3, 0, 0, 3), I(0x48, 0, 3, 0, 1), EXIT));
  expect_run(0, NULL, CODE(I(0x28, 0, 0, 0, 5), I(0xb7, 0, 0, 0, 9), EXIT));
  /* A lddw of a code address. */
  expect_run(9, NULL,
             CODE(I(0x18, 1, 4, 0, 3), 0, I(0x0d, 1, 0, 0, 0), EXIT, I(0xb7, 0, 0, 0, 9), EXIT));
  expect_run(0, "not an instruction", CODE(I(0x18, 1, 4, 0, 0), 0, I(0x0d, 1, 0, 0, 0)));
  expect_run(0, "off the end", CODE(I(0x85, 0, 0, 0, 7)));
  /* The deepest frame that an offset can reach, from the deepest call. */
  expect_run(0, "stack overflow", CODE(I(0x7a, 10, 0, -32768, 1), I(0x85, 0, 1, 0, -2), EXIT));
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(bad_instructions_are_rejected), cmocka_unit_test(r10_is_read_only),
      cmocka_unit_test(jumps_stay_on_instructions),    cmocka_unit_test(kernel_objects_are_refused),
      cmocka_unit_test(rare_instructions_run),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
