/* What a kernel cannot be compared on: eviction, maps that the host makes, legacy declarations, and
 * lookups in line and without a lock. */
#include "support/bpf.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

static const char source[] =
    "typedef unsigned long long u64; typedef unsigned u32;\n"
    "#define SHAPE(kind, n, ...) { __uint(type, BPF_MAP_TYPE_##kind); __uint(max_entries, n); "
    "__VA_ARGS__ }\n"
    "#define MAP(name, ...) struct SHAPE(__VA_ARGS__) name SEC(\".maps\")\n"
    "#define PAIRS __type(key, u32); __type(value, u64);\n"
    "#define GET(map, key) ({ u64 *value = bpf_map_lookup_elem(map, key); value ? *value : -1; })\n"
    "MAP(lru, LRU_HASH, 3, PAIRS); MAP(left, ARRAY, 1, PAIRS); MAP(right, HASH, 1, PAIRS);\n"
    "MAP(unsized, ARRAY, 0, PAIRS); MAP(ring, RINGBUF, 5000, __type(value, u64););\n"
    "MAP(orders, USER_RINGBUF, 4096, );\n"
    "struct inner SHAPE(HASH, 2, PAIRS);\n"
    "MAP(outer, HASH_OF_MAPS, 2, __type(key, u32); __array(values, struct inner););\n"
    "struct { u32 fields[5]; } old SEC(\"maps\") = {{BPF_MAP_TYPE_HASH, 4, 8, 2}};\n"
    "struct { u32 fields[7]; } calls SEC(\"maps\") = {{BPF_MAP_TYPE_PROG_ARRAY, 4, 4, 4, 0, 2}};\n"
    "SEC(\"2/3\") u64 callee(void) { return 23; }\n"
    "u64 call_old(u32 key) { bpf_tail_call(0, &calls, key); return GET(&old, &key); }\n"
    "u64 use(u32 key) { return GET(&lru, &key); }\n"
    "u64 either(u64 is_left) { u32 key = 0; return GET(is_left ? (void *)&left : &right, &key); }\n"
    "u64 in_inner(u32 which, u32 key) { void *inner = bpf_map_lookup_elem(&outer, &which);\n"
    "  return inner ? GET(inner, &key) : -2; }\n"
    "static long add(struct bpf_dynptr *record, u64 *sum) { u32 value = 0;\n"
    "  bpf_dynptr_read(&value, 4, record, 0, 0); *sum += value; return 0; }\n"
    "u64 drain(void) { u64 sum = 0; return bpf_user_ringbuf_drain(&orders, add, &sum, 0) * 100 + "
    "sum; }\n"
    "#define SIZED(n) MAP(sized##n, HASH, 8, __uint(key_size, n); __uint(value_size, 8););\\\n"
    "  u64 find##n(void *key) { return GET(&sized##n, key); }\n"
    "SIZED(1) SIZED(2) SIZED(3) SIZED(6) SIZED(8) SIZED(13) SIZED(48) SIZED(49)\n";

static graft_bpf_options engine;
static graft_session *session;
static graft_module *module;

static int set_up(void **state) {
  (void)state;
  static struct file object;
  if (!object.bytes)
    object = compile_bpf(source);
  session = graft_session_new(NULL, NULL);
  graft_link *link = new_bpf_link(session, engine);
  graft_bpf_resize_map(link, "left", 7);
  module = must_finish_with(link, object);
  return 0;
}

static int tear_down(void **state) {
  (void)state;
  graft_session_free(session);
  return 0;
}

static graft_bpf_map *map(const char *name) {
  graft_bpf_map *found = graft_bpf_find_map(module, name);
  assert_non_null(found);
  return found;
}

static void put(graft_bpf_map *into, uint32_t key, uint64_t value) {
  assert_int_equal(graft_bpf_map_update(into, &key, &value, GRAFT_BPF_ANY), 0);
}

static size_t max_entries(const char *name) {
  graft_bpf_map_info info = {.size = sizeof info};
  graft_bpf_map_get_info(map(name), &info);
  return info.max_entries;
}

static void sizes_are_filled_in_as_a_loader_would(void **state) {
  (void)state;
  assert_int_equal(max_entries("left"), 7);
  assert_int_equal(max_entries("unsized"), 4096);
  assert_int_equal(max_entries("ring"), 8192);
}

static void an_lru_map_keeps_what_programs_use(void **state) {
  (void)state;
  put(map("lru"), 0, 50);
  for (uint32_t key = 1; key < 20; key++) {
    assert_int_equal(must_run(module, "use", 0, 0), 50);
    put(map("lru"), key, key);
  }
  assert_int_equal(must_run(module, "use", 19, 0), 19);
  assert_int_equal(must_run(module, "use", 18, 0), 18);
  assert_int_equal(must_run(module, "use", 17, 0), -1);
}

static void one_call_can_get_either_map(void **state) {
  (void)state;
  put(map("left"), 0, 1);
  put(map("right"), 0, 2);
  assert_int_equal(must_run(module, "either", 1, 0), 1);
  assert_int_equal(must_run(module, "either", 0, 0), 2);
}

static void legacy_maps_work(void **state) {
  (void)state;
  put(map("old"), 1, 11);
  assert_int_equal(must_run(module, "call_old", 1, 0), 11);
  assert_int_equal(must_run(module, "call_old", 3, 0), 23);
}

static void the_host_makes_inner_maps(void **state) {
  (void)state;
  for (uint32_t round = 0; round < 20; round++) {
    assert_int_equal(must_run(module, "in_inner", 1, 5), round ? round - 1 : (uint64_t)-2);
    graft_bpf_map *inner = graft_bpf_map_new_inner(map("outer"), "mine", 100, NULL), *found = NULL;
    put(inner, 5, round);
    assert_int_equal(
        graft_bpf_map_update(map("outer"), &(uint32_t){1}, (void *)&inner, GRAFT_BPF_ANY), 0);
    assert_int_equal(graft_bpf_map_lookup(map("outer"), &(uint32_t){1}, (void *)&found), 0);
    assert_ptr_equal(found, inner);
  }
  graft_bpf_map *array = map("left");
  assert_int_equal(
      graft_bpf_map_update(map("outer"), &(uint32_t){0}, (void *)&array, GRAFT_BPF_ANY), -EINVAL);
  graft_error *error;
  assert_null(graft_bpf_map_new_inner(array, NULL, 0, &error));
  assert_error(error, GRAFT_ERROR_USAGE, "'left' is not declared to hold maps");
}

static void a_program_drains_the_hosts_records(void **state) {
  (void)state;
  for (uint32_t value = 3; value <= 5; value++)
    assert_int_equal(graft_bpf_map_add_record(map("orders"), &value, sizeof value), 0);
  assert_int_equal(must_run(module, "drain", 0, 0), 312);
  assert_int_equal(must_run(module, "drain", 0, 0), 0);
}

/* The key is the run's whole input, so reading one byte too many would trap. */
static uint64_t find(size_t key_size, const uint8_t *key) {
  char name[32];
  snprintf(name, sizeof name, "find%zu", key_size);
  return must_run_with(module, name, (graft_bpf_run_options){.data = key, .data_size = key_size});
}

static void every_byte_of_a_key_counts(void **state) {
  (void)state;
  static const size_t sizes[] = {1, 2, 3, 6, 8, 13, 48, 49};
  for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
    char name[32];
    snprintf(name, sizeof name, "sized%zu", sizes[i]);
    for (size_t at = 0; at < sizes[i]; at++) {
      uint8_t key[49] = {0};
      for (key[at] = 1; key[at] <= 8; key[at]++)
        assert_int_equal(graft_bpf_map_update(map(name), key, &(uint64_t){key[at]}, 0), 0);
      for (key[at] = 0; key[at] <= 40; key[at]++)
        assert_int_equal(find(sizes[i], key), key[at] && key[at] <= 8 ? key[at] : (uint64_t)-1);
      for (key[at] = 1; key[at] <= 8; key[at]++)
        assert_int_equal(graft_bpf_map_delete(map(name), key), 0);
    }
  }
  graft_bpf_run_options short_key = {.data = "1234567", .data_size = 7};
  assert_error(try_run_with(module, "find8", short_key, NULL), GRAFT_ERROR_TRAP, "read of 8 bytes");
}

static atomic_bool is_churning;

static void *churn(void *table) {
  for (uint64_t key = 100; is_churning; key++) {
    graft_bpf_map_update(table, &key, &key, GRAFT_BPF_ANY);
    graft_bpf_map_delete(table, &(uint64_t){key - 6});
  }
  return NULL;
}

static void removals_never_hide_another_key(void **state) {
  (void)state;
  uint64_t key = 1;
  pthread_t thread;
  assert_int_equal(graft_bpf_map_update(map("sized8"), &key, &key, GRAFT_BPF_ANY), 0);
  is_churning = true;
  assert_int_equal(pthread_create(&thread, NULL, churn, map("sized8")), 0);
  const graft_bpf_program *program = must_find_program(module, "find8");
  graft_bpf_run_options options = {sizeof options, .data = &key, .data_size = sizeof key};
  uint64_t value = 1;
  for (int i = 0; i < 200000 && value == 1; i++)
    graft_bpf_run(program, &options, &value, NULL);
  is_churning = false;
  pthread_join(thread, NULL);
  assert_int_equal(value, 1);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
  const struct CMUnitTest tests[] = {
      TEST(sizes_are_filled_in_as_a_loader_would),
      TEST(an_lru_map_keeps_what_programs_use),
      TEST(one_call_can_get_either_map),
      TEST(legacy_maps_work),
      TEST(the_host_makes_inner_maps),
      TEST(a_program_drains_the_hosts_records),
      TEST(every_byte_of_a_key_counts),
      TEST(removals_never_hide_another_key),
  };
  int failures = cmocka_run_group_tests_name("compiled", tests, NULL, NULL);
  engine.max_steps = 1000;
  failures += cmocka_run_group_tests_name("with a budget", tests, NULL, NULL);
  engine.flags = GRAFT_BPF_STRICT;
  return failures + cmocka_run_group_tests_name("strict", tests, NULL, NULL);
}
