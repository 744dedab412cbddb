/* Large modules: more than get a region each, and those that a host keeps replacing. */
#include "support/host.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>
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

/* ---- Modules that are replaced again and again ---- */

static bool is_in_memfd(const graft_module *module, const char *symbol) {
  uintptr_t address = (uintptr_t)must_lookup(module, symbol);
  FILE *maps = fopen("/proc/self/maps", "r");
  assert_non_null(maps);
  bool is_found = false;
  for (char line[1024]; fgets(line, sizeof line, maps);) {
    char *rest;
    if (strtoul(line, &rest, 16) <= address && address < strtoul(rest + 1, NULL, 16))
      is_found = strstr(line, "memfd:graft") != NULL;
  }
  fclose(maps);
  return is_found;
}

static graft_module *after_replacements(graft_session *session, struct file object) {
  for (int i = 0; i < 8; i++)
    must_unload(must_load(session, "large.o", object));
  return must_load(session, "large.o", object);
}

static void replaced_modules_move_to_a_memfd(void **state) {
  (void)state;
  struct file object = compile("gcc -fPIC -x c", source);
  count_frames(); /* which may load the unwinder */
  struct resources before = resources_now();
  graft_session *session = must_open((graft_session_options){0});
  for (int i = 0; i < 12; i++) {
    graft_module *module = must_load(session, "large.o", object);
    if (i < 2 || i > 8)
      assert_int_equal(is_in_memfd(module, "touch"), i > 8);
    assert_int_equal(call_long(module, "touch"), 11);
    check(session, module);
    assert_int_equal(resources_now().writable_code, 0);
    must_unload(module);
  }
  assert_int_equal(stats_of(session).module_bytes, 0);
  graft_session_free(session);
  assert_int_equal(resources_now().graft_mappings, before.graft_mappings);
  assert_int_equal(resources_now().libraries, before.libraries);
}

static void a_full_memfd_gets_no_successor(void **state) {
  struct file object = padded_object(3, LARGE_PADDING);
  must_unload(after_replacements(*state, object));
  size_t in_memfd = 0;
  for (int i = 0; i < 60; i++) {
    graft_module *module = must_load(*state, "large.o", object);
    assert_int_equal(call_long(module, "check"), 3);
    in_memfd += is_in_memfd(module, "check");
  }
  assert_in_range(in_memfd, 10, (8 << 20) / LARGE_PADDING);
}

static void replace_with_a_low_file_size_limit(void) {
  struct file large = padded_object(3, LARGE_PADDING), small = padded_object(4, 64);
  assert_int_equal(setrlimit(RLIMIT_FSIZE, &(struct rlimit){4 << 20, 4 << 20}), 0);
  graft_session *session = must_open((graft_session_options){0});
  assert_false(is_in_memfd(after_replacements(session, large), "check"));
  assert_true(is_in_memfd(must_load(session, "small.o", small), "check"));
  graft_session_free(session);
}

static void small_modules_keep_a_memfd_that_large_ones_cannot_have(void **state) {
  (void)state;
  run_in_child(replace_with_a_low_file_size_limit);
}

static void anonymous_memory_stays_anonymous(void **state) {
  (void)state;
  graft_session *session =
      must_open((graft_session_options){.flags = GRAFT_SESSION_ANONYMOUS_MEMORY});
  assert_false(is_in_memfd(after_replacements(session, padded_object(3, LARGE_PADDING)), "check"));
  graft_session_free(session);
}

static void a_child_replaces_only_its_own_module(void **state) {
  struct file other = padded_object(4, LARGE_PADDING);
  graft_module *module = after_replacements(*state, padded_object(3, LARGE_PADDING));
  void *place = must_lookup(module, "check");
  assert_true(is_in_memfd(module, "check"));
  pid_t child = fork_for_test();
  if (child == 0) {
    must_unload(module);
    module = must_load(*state, "other.o", other);
    _exit(call_long(module, "check") != 4 || must_lookup(module, "check") != place);
  }
  wait_for_child(child);
  assert_int_equal(call_long(module, "check"), 3);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(they_share_regions_and_start_afresh),
      cmocka_unit_test(replaced_modules_move_to_a_memfd),
      IN_SESSION(a_full_memfd_gets_no_successor),
      cmocka_unit_test(small_modules_keep_a_memfd_that_large_ones_cannot_have),
      cmocka_unit_test(anonymous_memory_stays_anonymous),
      IN_SESSION(a_child_replaces_only_its_own_module),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
