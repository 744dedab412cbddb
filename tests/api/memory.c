/* The host's allocator, the limit, the statistics, and memory going back to the system. */
#include "support/host.h"

#include <unistd.h>

enum {
  MEDIUM_PADDING = 60 << 10,
};

static struct file small, medium, large;

static int compile_objects(void **state) {
  (void)state;
  small = padded_object(1, 0);
  medium = padded_object(2, MEDIUM_PADDING);
  large = padded_object(3, LARGE_PADDING);
  return 0;
}

static void statistics_follow_the_modules(void **state) {
  (void)state;
  struct ledger ledger = {0};
  graft_session *session = must_open(options_with(&ledger));
  graft_module *first = must_load(session, "small.o", small);
  graft_session_stats stats = stats_of(session);
  assert_in_range(stats.module_bytes, 1, 512);
  assert_int_equal(stats.total_bytes, ledger.bytes + stats.module_bytes);

  graft_module *second = must_load(session, "large.o", large);
  assert_null(graft_load(session, "bad.o", "bad", 3, NULL));
  stats = stats_of(session);
  assert_int_equal(stats.modules, 2);
  assert_int_equal(stats.links, 2);
  assert_in_range(stats.module_bytes, 3 * LARGE_PADDING,
                  3 * LARGE_PADDING + 4 * (size_t)getpagesize());
  assert_true(stats.peak_bytes >= stats.total_bytes && stats.total_bytes > stats.module_bytes);

  must_unload(first);
  must_unload(second);
  stats = stats_of(session);
  assert_int_equal(stats.modules, 0);
  assert_int_equal(stats.module_bytes, 0);
  graft_session_free(session);
  assert_int_equal(ledger.bytes, 0);
}

static void statistics_fill_only_their_size(void **state) {
  (void)state;
  graft_session *session = must_open((graft_session_options){0});
  must_load(session, "small.o", small);
  graft_session_stats stats = {.size = offsetof(graft_session_stats, links), .links = 99};
  graft_session_get_stats(session, &stats);
  assert_int_equal(stats.modules, 1);
  assert_int_equal(stats.links, 99);
  graft_session_free(session);
}

static void fill_to_the_limit(struct file object, size_t limit, size_t fewest) {
  graft_session *session = must_open((graft_session_options){.memory_limit = limit});
  graft_error *error;
  graft_module *last = NULL;
  for (graft_module *module; (module = try_link(session, "one.o", object, 0, &error));)
    last = module;
  assert_error(error, GRAFT_ERROR_NO_MEMORY, "memory limit");
  assert_true(stats_of(session).modules >= fewest);
  assert_true(stats_of(session).peak_bytes <= limit);
  must_unload(last);
  assert_true(call_long(must_load(session, "one.o", object), "check"));
  graft_session_free(session);
}

static void the_limit_refuses_until_something_is_unloaded(void **state) {
  (void)state;
  fill_to_the_limit(small, 256 << 10, 256);
  fill_to_the_limit(medium, 2 << 20, 10);
  fill_to_the_limit(large, 4 << 20, 3);
}

static void no_mapping_is_writable_and_executable(void **state) {
  (void)state;
  for (uint64_t flags = 0; flags <= GRAFT_SESSION_ANONYMOUS_MEMORY;
       flags += GRAFT_SESSION_ANONYMOUS_MEMORY) {
    graft_session *session = must_open((graft_session_options){.flags = flags});
    must_load(session, "small.o", small);
    must_unload(must_load(session, "large.o", large));
    assert_int_equal(resources_now().writable_code, 0);
    must_load(session, "large.o", large);
    assert_int_equal(resources_now().writable_code, 0);
    graft_session_free(session);
  }
}

static void small_modules_share_mappings(void **state) {
  (void)state;
  struct resources before = resources_now();
  graft_session *session = must_open((graft_session_options){0});
  for (int i = 0; i < 30000; i++)
    assert_int_equal(call_long(must_load(session, "small.o", small), "check"), 1);
  assert_in_range(resources_now().graft_mappings, 1, 16);
  assert_int_equal(resources_now().descriptors, before.descriptors);
  graft_session_free(session);
  assert_resources_equal(before, resources_now());
}

static void anonymous_modules_share_regions(void **state) {
  (void)state;
  graft_session *session =
      must_open((graft_session_options){.flags = GRAFT_SESSION_ANONYMOUS_MEMORY});
  graft_module *first = must_load(session, "small.o", small);
  for (int i = 0; i < 2000; i++)
    assert_int_equal(call_long(must_load(session, "small.o", small), "check"), 1);
  assert_int_equal(call_long(first, "check"), 1);
  assert_in_range(resources_now().graft_mappings, 1, 8);
  graft_session_free(session);
}

static void reused_memory_starts_afresh(void **state) {
  (void)state;
  const char *sources[] = {
      "static long n[100]; long bump(void) { return ++n[0] + ++n[99]; }",
      "static long n[100000]; long bump(void) { return ++n[0] + ++n[99999]; }"};
  graft_session *session = must_open((graft_session_options){0});
  for (int i = 0; i < 2; i++) {
    struct file object = compile("gcc -fPIC -x c", sources[i]);
    for (int round = 0; round < 2; round++) {
      graft_module *module = must_load(session, "bump.o", object);
      assert_int_equal(call_long(module, "bump"), 2);
      must_unload(module);
    }
  }
  graft_session_free(session);
}

/* Loads `count` modules, unloads all but each `kept`th, and returns the bytes of the unloaded ones'
 * constants and data that still hold memory. */
static size_t left_after_unloading(struct file object, size_t padding, size_t count, size_t kept) {
  graft_session *session = must_open((graft_session_options){0});
  struct loaded {
    graft_module *module;
    const void *constants, *data;
  } *all = test_calloc(count, sizeof *all);
  for (size_t i = 0; i < count; i++) {
    graft_module *module = must_load(session, "one.o", object);
    all[i] = (struct loaded){module, must_lookup(module, "constants"), must_lookup(module, "data")};
  }
  long value = call_long(all[0].module, "check");
  for (size_t i = 0; i < count; i++)
    if (i % kept)
      must_unload(all[i].module);
  size_t pages = 0;
  for (size_t i = 0; i < count; i++)
    if (i % kept)
      pages += resident_pages(all[i].constants, padding) + resident_pages(all[i].data, padding);
    else
      assert_int_equal(call_long(all[i].module, "check"), value);
  test_free(all);
  graft_session_free(session);
  return pages * (size_t)getpagesize();
}

static void large_modules_go_back_to_the_system(void **state) {
  (void)state;
  /* A region is trimmed at 16 MiB of idle memory. How much has gathered since depends on the page.
   */
  size_t most = getpagesize() == 4096 ? 8 << 20 : 16 << 20;
  assert_in_range(left_after_unloading(large, LARGE_PADDING, 40, 40), 0, most);
}

static void survivors_do_not_pin_their_neighbours(void **state) {
  (void)state;
  assert_in_range(left_after_unloading(medium, MEDIUM_PADDING, 400, 15), 0, 10 << 20);
}

/* A session's first region holds four of these modules, which is too little to be trimmed while
 * links still use it. */
static void an_outgrown_region_goes_back_to_the_system(void **state) {
  (void)state;
  graft_session *session = must_open((graft_session_options){0});
  graft_module *modules[8];
  for (size_t i = 0; i < 8; i++)
    modules[i] = must_load(session, "medium.o", medium);
  const void *data = must_lookup(modules[1], "data");
  assert_true(resident_pages(data, MEDIUM_PADDING) > 0 || getpagesize() > MEDIUM_PADDING / 2);
  for (size_t i = 0; i < 7; i++)
    must_unload(modules[i]);
  assert_int_equal(resident_pages(data, MEDIUM_PADDING), 0);
  assert_int_equal(call_long(modules[7], "check"), 2);
  graft_session_free(session);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(statistics_follow_the_modules),
      cmocka_unit_test(statistics_fill_only_their_size),
      cmocka_unit_test(the_limit_refuses_until_something_is_unloaded),
      cmocka_unit_test(no_mapping_is_writable_and_executable),
      cmocka_unit_test(small_modules_share_mappings),
      cmocka_unit_test(anonymous_modules_share_regions),
      cmocka_unit_test(reused_memory_starts_afresh),
      cmocka_unit_test(large_modules_go_back_to_the_system),
      cmocka_unit_test(survivors_do_not_pin_their_neighbours),
      cmocka_unit_test(an_outgrown_region_goes_back_to_the_system),
  };
  return cmocka_run_group_tests(tests, compile_objects, NULL);
}
