/* memory_patch, in every kind of memory. */
#include "runtime/memory/region.h"
#include "session/session.h"
#include "support/host.h"

#include <pthread.h>
#include <unistd.h>

#define FUNCTIONS                                                                                  \
  "long first(void) { return 1; } long second(void) { return 2; } const long constant = 3;"
#define COMPILER "gcc -O2 -fPIC -falign-functions=16 -fcf-protection=none -x c"

enum {
  FUNCTION_BYTES = 8
};

static struct file small, large;

static int compile_objects(void **state) {
  (void)state;
  small = compile(COMPILER, FUNCTIONS);
  large = compile(COMPILER, FUNCTIONS "char padding[300000];");
  return 0;
}

static bool patch(graft_module *module, const char *symbol, const void *bytes,
                  graft_error **error) {
  return memory_patch(&module->session->memory, &module->allocation,
                      (uintptr_t)graft_lookup(module, symbol), bytes, FUNCTION_BYTES, error);
}

static atomic_bool must_stop;

static void *keep_calling(void *module) {
  bool is_sane = true;
  while (!must_stop) {
    long result = call_long(module, "first");
    is_sane &= result == 1 || result == 2;
  }
  return is_sane ? module : NULL;
}

static void patch_while_running(graft_module *module) {
  uint8_t bodies[2][FUNCTION_BYTES];
  memcpy(bodies[0], graft_lookup(module, "second"), FUNCTION_BYTES);
  memcpy(bodies[1], graft_lookup(module, "first"), FUNCTION_BYTES);
  pthread_t thread;
  void *result;
  must_stop = false;
  assert_int_equal(pthread_create(&thread, NULL, keep_calling, module), 0);
  for (int i = 0; i < 200; i++) {
    assert_true(patch(module, "first", bodies[i % 2], NULL));
    assert_int_equal(call_long(module, "first"), 2 - i % 2);
  }
  must_stop = true;
  pthread_join(thread, &result);
  assert_non_null(result);
}

static void check_patches(graft_module *module, enum region_kind kind) {
  const volatile long *constant = graft_lookup(module, "constant");
  assert_int_equal(module->allocation.region->kind, kind);
  patch_while_running(module);
  assert_int_equal(resources_now().writable_code, 0);

  pid_t child = fork_for_test();
  if (!child) {
    assert_true(patch(module, "first", graft_lookup(module, "second"), NULL));
    assert_true(patch(module, "constant", &(long){4}, NULL));
    assert_int_equal(call_long(module, "first") + *constant, 2 + 4);
    _exit(0);
  }
  wait_for_child(child);
  assert_int_equal(call_long(module, "first") + *constant, 1 + 3);
  assert_true(patch(module, "constant", &(long){5}, NULL));
  assert_int_equal(*constant, 5);

  graft_error *error = NULL;
  assert_false(patch(module, "padding", &(long){0}, &error));
  assert_error(error, GRAFT_ERROR_USAGE, "not in the module's code or constants");
}

static void check_default_session(void) {
  graft_session *session = must_open((graft_session_options){0});
  must_load(session, "neighbour.o", small);
  check_patches(must_load(session, "small.o", small), REGION_SMALL_MEMFD);
  check_patches(must_load(session, "large.o", large), REGION_DEDICATED);
  for (int i = 0; i < 40; i++)
    must_load(session, "large.o", large);
  check_patches(must_load(session, "large.o", large), REGION_LARGE_PRIVATE);
  graft_session_free(session);
}

static void patches_reach_every_kind_of_memory(void **state) {
  (void)state;
  check_default_session();
  graft_session *session =
      must_open((graft_session_options){.flags = GRAFT_SESSION_ANONYMOUS_MEMORY});
  check_patches(must_load(session, "small.o", small), REGION_SMALL_PRIVATE);
  graft_session_free(session);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(patches_reach_every_kind_of_memory),
  };
  return cmocka_run_group_tests(tests, compile_objects, NULL);
}
