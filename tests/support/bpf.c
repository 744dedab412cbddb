#include "support/bpf.h"

struct file compile_bpf(const char *source) {
  return compile("clang-22 -target bpf -mcpu=v4 -O2 -g -I/usr/include/x86_64-linux-gnu "
                 "-include linux/bpf.h -include bpf/bpf_helpers.h -x c",
                 source);
}

graft_link *new_bpf_link(graft_session *session, graft_bpf_options options) {
  graft_link *link = graft_link_new(session, NULL, NULL);
  assert_non_null(link);
  options.size = sizeof options;
  assert_true(graft_bpf_configure(link, &options));
  return link;
}

graft_module *must_finish_with(graft_link *link, struct file object) {
  graft_link_add(link, "test.bpf.o", object.bytes, object.size, 0);
  return must_finish(link);
}

const graft_bpf_program *must_find_program(const graft_module *module, const char *name) {
  graft_error *error;
  const graft_bpf_program *program = graft_bpf_find_program(module, name, &error);
  assert_no_error(error);
  return program;
}

graft_error *try_run_with(const graft_module *module, const char *name,
                          graft_bpf_run_options options, uint64_t *result) {
  graft_error *error;
  options.size = sizeof options;
  graft_bpf_run(must_find_program(module, name), &options, result, &error);
  return error;
}

uint64_t must_run_with(const graft_module *module, const char *name,
                       graft_bpf_run_options options) {
  uint64_t result = 0;
  assert_no_error(try_run_with(module, name, options, &result));
  return result;
}

uint64_t must_run(const graft_module *module, const char *name, uint64_t first, uint64_t second) {
  return must_run_with(module, name, (graft_bpf_run_options){.arguments = {first, second}});
}

graft_error *must_trap(const graft_module *module, const char *name, uint64_t first,
                       uint64_t second) {
  graft_error *error =
      try_run_with(module, name, (graft_bpf_run_options){.arguments = {first, second}}, NULL);
  assert_non_null(error);
  return error;
}
