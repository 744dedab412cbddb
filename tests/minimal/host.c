/* What a build with GRAFT_MINIMAL must still do, and how it must refuse the rest. */
#include "support/host.h"

#include <graft/bpf.h>
#include <graft/graph.h>
#include <graft/reload.h>

static void runs_cxx_with_exceptions_and_thread_locals(void **state) {
  struct file object = compile_cxx("static int base = 40; thread_local int extra = 2;\n"
                                   "extern \"C\" int f() {\n"
                                   "  try { throw base + extra; } catch (int n) { return n; } }");
  graft_link *link = graft_link_new(*state, NULL, NULL);
  graft_link_add(link, "a.o", object.bytes, object.size, 0);
  graft_link_add_library(link, "libstdc++.so.6", 0);
  graft_module *module = must_finish(link);
  assert_int_equal(call(module, "f"), 42);
  must_unload(module);
}

static void flags_fail_by_name(void **state) {
  struct file object = compile_c("int f;");
  graft_error *error;
  assert_null(try_link(*state, "a.o", object, GRAFT_LINK_AS_EXECUTABLE, &error));
  assert_error(error, GRAFT_ERROR_UNSUPPORTED, "executable mode is not in this build");
  assert_null(try_link(*state, "a.o", object, GRAFT_LINK_RELOADABLE, &error));
  assert_error(error, GRAFT_ERROR_UNSUPPORTED, "-DGRAFT_RELOAD=ON");
  assert_false(graft_session_enable(*state, GRAFT_SESSION_GDB, &error));
  assert_error(error, GRAFT_ERROR_UNSUPPORTED, "GDB");
  graft_session_options options = {.size = sizeof options, .flags = GRAFT_SESSION_PERF_MAP};
  assert_null(graft_session_new(&options, &error));
  assert_error(error, GRAFT_ERROR_UNSUPPORTED, "perf");
}

static void calls_fail_by_name(void **state) {
  graft_module *module = must_load(*state, "a.o", compile_c("int f;"));
  graft_error *error;
  assert_false(graft_reload(module, NULL, "", 0, &error));
  assert_error(error, GRAFT_ERROR_UNSUPPORTED, "hot reload is not in this build");
  assert_false(graft_module_is_bpf(module));
  graft_link *link = graft_link_new(*state, NULL, NULL);
  assert_false(graft_bpf_configure(link, NULL));
  assert_null(graft_link_finish(link, &error));
  assert_error(error, GRAFT_ERROR_UNSUPPORTED, "BPF is not in this build");
}

static void objects_fail_by_name(void **state) {
  static const char *const cases[][2] = {
      {"clang-22 -target bpf -x c", "BPF"},
      {"clang-22 -target x86_64-apple-macos11 -x c", "Mach-O"},
      {"clang-22 -target aarch64-linux-gnu -x c", "AArch64"},
  };
  for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
    assert_error(must_refuse(*state, compile(cases[i][0], "int f(void) { return 1; }")),
                 GRAFT_ERROR_UNSUPPORTED, cases[i][1]);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      IN_SESSION(runs_cxx_with_exceptions_and_thread_locals),
      IN_SESSION(flags_fail_by_name),
      IN_SESSION(calls_fail_by_name),
      IN_SESSION(objects_fail_by_name),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
