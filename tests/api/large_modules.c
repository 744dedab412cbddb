/* More large modules than get a region each. */
#include "support/host.h"

#include <unwind.h>

enum {
  COUNT = 200
};

static const char source[] =
    "char zeros[300000]; long seed = 5; const long constant = 6;\n"
    "long touch(void) { return zeros[0]++ + zeros[299999]++ + seed++ + constant; }\n"
    "long inner(long (*callback)(void)) { return callback() + 1; }\n"
    "long outer(long (*callback)(void)) { return inner(callback) + 1; }\n";

static _Unwind_Reason_Code count_frame(struct _Unwind_Context *context, void *count) {
  (void)context;
  ++*(long *)count;
  return _URC_NO_REASON;
}

__attribute__((noinline)) static long count_frames(void) {
  long count = 0;
  _Unwind_Backtrace(count_frame, &count);
  return count;
}

static void check(graft_session *session, graft_module *module) {
  long (*outer)(long (*)(void));
  *(void **)&outer = graft_lookup(module, "outer");
  /* Two more frames, each of which adds one. */
  assert_int_equal(outer(count_frames), count_frames() + 4);
  graft_location location = {.size = sizeof location};
  assert_true(graft_symbolize(session, (char *)graft_lookup(module, "zeros") + 299999, &location));
  assert_ptr_equal(location.module, module);
}

static void they_share_regions_and_start_afresh(void **state) {
  (void)state;
  struct file object = compile("gcc -fPIC -x c", source);
  struct resources before = resources_now();
  graft_session *session = must_open((graft_session_options){0});
  graft_module *modules[COUNT] = {0};
  uint64_t seed = 1;
  for (size_t i = 0; i < (size_t)4 * COUNT; i++) {
    graft_module **slot = &modules[i < COUNT ? i : next_random(&seed) % COUNT];
    if (*slot)
      must_unload(*slot);
    *slot = must_load(session, "large.o", object);
    if (i < COUNT)
      assert_in_range(resident_pages(graft_lookup(*slot, "zeros"), 200000), 0, i < 40 ? 100 : 1);
    assert_int_equal(call_long(*slot, "touch"), 11);
  }
  for (size_t i = 0; i < COUNT; i++)
    check(session, modules[i]);
  assert_in_range(resources_now().libraries, 0, before.libraries + 40);
  assert_int_equal(resources_now().writable_code, 0);
  for (size_t i = 0; i < COUNT; i++)
    must_unload(modules[i]);
  assert_int_equal(stats_of(session).module_bytes, 0);
  graft_session_free(session);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(they_share_regions_and_start_afresh),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
