/* Maps, from both sides. */
#include "support/bpf.h"

#include <errno.h>
#include <pthread.h>
#include <string.h>

static const char source[] =
    "typedef unsigned long long u64; typedef unsigned u32;\n"
    "#define MAP(name, kind, n, ...) struct { __uint(type, BPF_MAP_TYPE_##kind); "
    "  __uint(max_entries, n); __VA_ARGS__ } name SEC(\".maps\")\n"
    "MAP(array, ARRAY, 4, __type(key, u32); __type(value, u64););\n"
    "MAP(hash, HASH, 64, __type(key, char); __type(value, u64););\n"
    "MAP(cpus, PERCPU_ARRAY, 1, __type(key, u32); __type(value, u64););\n"
    "MAP(cpu_hash, PERCPU_HASH, 1, __uint(key_size, 8); __uint(value_size, 4););\n"
    "MAP(ring, RINGBUF, 4096, );\n"
    "MAP(programs, PROG_ARRAY, 2, __type(key, u32); __type(value, u32););\n"
    "u64 get(u32 key) { u64 *value = bpf_map_lookup_elem(&array, &key); return value ? (*value)++ "
    ": -1; }\n"
    "u64 put(char key, u64 value) { return bpf_map_update_elem(&hash, &key, &value, BPF_NOEXIST); "
    "}\n"
    "u64 drop(char key) { return bpf_map_delete_elem(&hash, &key); }\n"
    "u64 count(void) { u32 key = 0; volatile u64 *value = bpf_map_lookup_elem(&cpus, &key);\n"
    "  for (int i = 0; i < 1000; i++) ++*value; return 0; }\n"
    "u64 put_on_cpu(u64 key, u32 value) { return bpf_map_update_elem(&cpu_hash, &key, &value, 0); "
    "}\n"
    "u64 on_cpu(u64 key, u32 cpu) { u32 *value = bpf_map_lookup_percpu_elem(&cpu_hash, &key, "
    "cpu);\n"
    "  return value ? *value : -1; }\n"
    "u64 record(u64 size, u64 fill) { char *at = bpf_ringbuf_reserve(&ring, size, 0);\n"
    "  if (!at) return 1;\n"
    "  for (u64 i = 0; i < size; i++) ((volatile char *)at)[i] = fill;\n"
    "  if (fill == 13) __builtin_trap();\n"
    "  if (fill) bpf_ringbuf_submit(at, 0); else bpf_ringbuf_discard(at, 0);\n"
    "  return 0; }\n"
    "u64 waiting(void) { return bpf_ringbuf_query(&ring, BPF_RB_AVAIL_DATA); }\n"
    "#define LOOK_UP(name, map, at, ending) __attribute__((naked)) u64 name(void) { asm "
    "volatile(\\\n"
    "  \"*(u32 *)(r10 - 4) = r1; r2 = r10; r2 += \" #at \"; r1 = \" #map \" ll; call 1;\" ending); "
    "}\n"
    "LOOK_UP(after_hash, hash, -4, \"r0 = hash ll; r0 -= r1; r0 += r10; r0 -= r2; exit\")\n"
    "LOOK_UP(after_array, array, -4, \"r0 = array ll; r0 -= r1; r0 += r10; r0 -= r2; exit\")\n"
    "LOOK_UP(past_the_stack, array, -3, \"exit\")\n"
    "u64 hops;\n"
    "u64 hop(void *context, u32 to) { hops++; bpf_tail_call(context, &programs, 1); return 7; }\n"
    "u64 twice(u64 context) { return 2 * context; }\n"
    "__noinline u64 inner(void *context) { bpf_tail_call(context, &programs, 1); return hops; }\n"
    "u64 outer(void *context, u64 kept) { return inner(context) + kept; }\n";

enum {
  CPUS = 2
};

static uint64_t engine;
static graft_session *session;
static graft_module *module;

static int set_up(void **state) {
  (void)state;
  static struct file object;
  if (!object.bytes)
    object = compile_bpf(source);
  session = graft_session_new(NULL, NULL);
  module = must_finish_with(
      new_bpf_link(session, (graft_bpf_options){.flags = engine, .cpu_count = CPUS}), object);
  return 0;
}

static int tear_down(void **state) {
  (void)state;
  graft_session_free(session);
  return 0;
}

static void maps_describe_themselves(void **state) {
  (void)state;
  graft_bpf_map_info info = {.size = sizeof info};
  graft_bpf_map_get_info(graft_bpf_find_map(module, "cpu_hash"), &info);
  assert_int_equal(info.type, GRAFT_BPF_MAP_PERCPU_HASH);
  assert_int_equal(info.key_size, 8);
  assert_int_equal(info.value_size, 4);
  assert_int_equal(info.max_entries, 1);
  assert_int_equal(info.cpu_count, CPUS);
  assert_non_null(graft_bpf_map_at(module, 5));
  assert_null(graft_bpf_map_at(module, 6));
  assert_null(graft_bpf_find_map(module, "hops"));
}

static void an_array_has_every_key(void **state) {
  (void)state;
  graft_bpf_map *map = graft_bpf_find_map(module, "array");
  uint32_t key = 3;
  uint64_t value = 41;
  assert_int_equal(graft_bpf_map_update(map, &key, &value, GRAFT_BPF_EXIST), 0);
  assert_int_equal(graft_bpf_map_update(map, &key, &value, GRAFT_BPF_NOEXIST), -EEXIST);
  assert_int_equal(must_run(module, "get", 3, 0), 41);
  assert_int_equal(must_run(module, "get", 2, 0), 0);
  assert_int_equal(must_run(module, "get", 4, 0), -1);
  assert_int_equal(graft_bpf_map_lookup(map, &key, &value), 0);
  assert_int_equal(value, 42);
  assert_int_equal(graft_bpf_map_delete(map, &key), -EINVAL);
  assert_int_equal(graft_bpf_map_next_key(map, &key, &key), -ENOENT);
  key = 4;
  assert_int_equal(graft_bpf_map_update(map, &key, &value, GRAFT_BPF_ANY), -E2BIG);
}

static void a_hash_follows_its_model(void **state) {
  (void)state;
  graft_bpf_map *map = graft_bpf_find_map(module, "hash");
  uint64_t model[128] = {0}, size = 0, random = 1;
  for (uint64_t step = 1; step < 3000; step++) {
    random = random * 6364136223846793005 + 1442695040888963407;
    uint8_t key = random >> 57;
    if (random >> 40 & 3) {
      int expected = model[key] ? -EEXIST : size == 64 ? -E2BIG : 0;
      assert_int_equal(must_run(module, "put", key, step), expected);
      model[key] = expected ? model[key] : step;
      size += !expected;
    } else {
      assert_int_equal(must_run(module, "drop", key, 0), model[key] ? 0 : -ENOENT);
      size -= model[key] != 0;
      model[key] = 0;
    }
  }
  uint8_t key = 0;
  for (void *last = NULL; graft_bpf_map_next_key(map, last, &key) == 0; last = &key, size--) {
    uint64_t value = 0;
    assert_int_equal(graft_bpf_map_lookup(map, &key, &value), 0);
    assert_int_equal(value, model[key]);
  }
  assert_int_equal(size, 0);
}

static void *count_often(void *program) {
  for (int i = 0; i < 50; i++)
    graft_bpf_run(program, NULL, NULL, NULL);
  return NULL;
}

/* The program's increments are not atomic, and there are more threads than CPUs. */
static void a_run_has_its_cpu_to_itself(void **state) {
  (void)state;
  pthread_t threads[2 * CPUS];
  for (int i = 0; i < 2 * CPUS; i++)
    pthread_create(&threads[i], NULL, count_often, (void *)must_find_program(module, "count"));
  for (int i = 0; i < 2 * CPUS; i++)
    pthread_join(threads[i], NULL);
  uint64_t values[CPUS];
  assert_int_equal(graft_bpf_map_lookup(graft_bpf_find_map(module, "cpus"), &(uint32_t){0}, values),
                   0);
  assert_int_equal(values[0] + values[1], 2 * CPUS * 50 * 1000);
}

static void a_new_key_is_zero_on_other_cpus(void **state) {
  (void)state;
  graft_bpf_map *map = graft_bpf_find_map(module, "cpu_hash");
  uint64_t key = 5;
  assert_int_equal(graft_bpf_map_update(map, &key, (uint32_t[]){10, 20}, GRAFT_BPF_ANY), 0);
  assert_int_equal(must_run(module, "put_on_cpu", 5, 11), 0);
  assert_int_equal(must_run(module, "on_cpu", 5, 0), 11);
  assert_int_equal(must_run(module, "on_cpu", 5, 1), 20);
  assert_int_equal(must_run(module, "on_cpu", 5, CPUS), UINT32_MAX);
  assert_int_equal(graft_bpf_map_delete(map, &key), 0);
  assert_int_equal(must_run(module, "put_on_cpu", 6, 12), 0);
  assert_int_equal(must_run(module, "on_cpu", 6, 1), 0);
}

static void a_ring_keeps_order_as_it_wraps(void **state) {
  (void)state;
  graft_bpf_map *map = graft_bpf_find_map(module, "ring");
  uint8_t record[4096], expected[1001];
  size_t size = 0;
  for (int round = 0; round < 5; round++) {
    assert_error(must_trap(module, "record", 8, 13), GRAFT_ERROR_TRAP, "__bpf_trap");
    for (int fill = 0; fill < 4; fill++)
      assert_int_equal(must_run(module, "record", sizeof expected, fill), 0);
    assert_int_equal(must_run(module, "waiting", 0, 0), 16 + 4 * 1016);
    assert_int_equal(must_run(module, "record", 8, 1), 1);
    size = 0;
    assert_int_equal(graft_bpf_map_take_record(map, record, &size), -ENOSPC);
    for (int fill = 1; fill < 4; fill++) {
      assert_int_equal(graft_bpf_map_take_record(map, record, &size), 0);
      assert_int_equal(size, sizeof expected);
      assert_memory_equal(record, memset(expected, fill, size), size);
    }
    assert_int_equal(graft_bpf_map_take_record(map, record, &size), -ENOENT);
  }
}

static void set_program(const char *name) {
  const graft_bpf_program *program = must_find_program(module, name);
  assert_int_equal(graft_bpf_map_update(graft_bpf_find_map(module, "programs"), &(uint32_t){1},
                                        (const void *)&program, GRAFT_BPF_ANY),
                   0);
}

static void a_tail_call_replaces_its_frame(void **state) {
  (void)state;
  assert_int_equal(must_run(module, "hop", 21, 0), 7);
  set_program("twice");
  assert_int_equal(must_run(module, "hop", 21, 0), 42);
  assert_int_equal(must_run(module, "outer", 21, 100), 142);

  set_program("hop");
  *(uint64_t *)must_lookup(module, "hops") = 0;
  assert_int_equal(must_run(module, "hop", 0, 0), 7);
  assert_int_equal(*(uint64_t *)must_lookup(module, "hops"), 1 + 33);
  assert_int_equal(graft_bpf_map_delete(graft_bpf_find_map(module, "programs"), &(uint32_t){1}), 0);
  assert_int_equal(must_run(module, "outer", 21, 100), 134);
}

/* These are written as clang writes a lookup, which compiled code makes in one piece. */
static void a_lookup_changes_only_r0_and_checks_its_key(void **state) {
  (void)state;
  assert_int_equal(must_run(module, "put", 1, 5), 0);
  for (uint64_t key = 0; key < 6; key++) {
    assert_int_equal(must_run(module, "after_hash", key, 0), 4);
    assert_int_equal(must_run(module, "after_array", key, 0), 4);
  }
  assert_error(must_trap(module, "past_the_stack", 0, 0), GRAFT_ERROR_TRAP, "read of 4 bytes");
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
  const struct CMUnitTest tests[] = {
      TEST(maps_describe_themselves),        TEST(an_array_has_every_key),
      TEST(a_hash_follows_its_model),        TEST(a_run_has_its_cpu_to_itself),
      TEST(a_new_key_is_zero_on_other_cpus), TEST(a_ring_keeps_order_as_it_wraps),
      TEST(a_tail_call_replaces_its_frame),  TEST(a_lookup_changes_only_r0_and_checks_its_key),
  };
  int failures = cmocka_run_group_tests_name("compiled", tests, NULL, NULL);
  engine = GRAFT_BPF_INTERPRET;
  return failures + cmocka_run_group_tests_name("interpreted", tests, NULL, NULL);
}
