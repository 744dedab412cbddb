/* <graft/bpf_test.h>, __kconfig and strict mode. */
#include "support/bpf.h"

#include <errno.h>
#include <graft/bpf_test.h>
#include <string.h>

#define PRELUDE                                                                                    \
  "typedef unsigned long long u64; typedef unsigned u32;\n"                                        \
  "#define MAP(name, kind, n, ...) struct { __uint(type, kind); __uint(max_entries, n); "          \
  "__VA_ARGS__ } name SEC(\".maps\")\n"

static graft_link *link_of(void **state, uint64_t flags, struct file object) {
  graft_link *link = new_bpf_link(*state, (graft_bpf_options){.flags = flags});
  graft_link_add(link, "test.bpf.o", object.bytes, object.size, 0);
  return link;
}

static graft_error *refusal(graft_link *link) {
  graft_error *error;
  assert_null(graft_link_finish(link, &error));
  return error;
}

static const char needy[] =
    PRELUDE "MAP(storage, BPF_MAP_TYPE_TASK_STORAGE, 0, __type(key, int); __type(value, u64););\n"
            "MAP(filter, BPF_MAP_TYPE_BLOOM_FILTER, 9, __type(value, u64););\n"
            "extern u64 acquire(u64) __ksym; extern u64 optional(void) __ksym __weak;\n"
            "extern const int runqueues __ksym; extern u32 CONFIG_HZ __kconfig;\n"
            "u64 reach(u64 what) { switch (what) {\n"
            "  case 1: return bpf_send_signal(9) + bpf_send_signal(8);\n"
            "  case 2: return acquire(1);\n"
            "  case 3: return optional();\n"
            "  case 4: return *(volatile int *)&runqueues;\n"
            "  case 5: return CONFIG_HZ;\n"
            "  case 6: return bpf_map_peek_elem(&filter, &(u64){0});\n"
            "  case 7: return *(u64 *)bpf_task_storage_get(&storage, 0, 0, 0);\n"
            "  } return !optional; }\n";

static void the_unsupported_traps_only_when_reached(void **state) {
  static const char *const traps[] = {"bpf_send_signal",     "acquire",   "optional",
                                      "runqueues",           "CONFIG_HZ", "filter",
                                      "bpf_task_storage_get"};
  struct file object = compile_bpf(needy);
  assert_error(refusal(link_of(state, 0, object)), GRAFT_ERROR_UNDEFINED, "'CONFIG_HZ' has no");
  graft_module *module = must_finish(link_of(state, GRAFT_BPF_TRAP_UNSUPPORTED, object));
  assert_int_equal(must_run(module, "reach", 0, 0), 1);
  graft_bpf_unsupported item = {.size = sizeof item};
  for (size_t i = 0; i < 7; i++) {
    assert_error(must_trap(module, "reach", i + 1, 0), GRAFT_ERROR_TRAP, traps[i]);
    size_t listed = 0;
    for (size_t j = 0; graft_bpf_get_unsupported(module, j, &item); j++)
      listed += strcmp(item.name, traps[i]) == 0;
    assert_int_equal(listed, 1);
  }
}

/* Gives a pointer to the number of the helper that was called. */
static uint64_t point_at_number(graft_bpf_call *call, const uint64_t arguments[5], void *context) {
  (void)context;
  uint64_t address = graft_bpf_allocate(call, 8), number = graft_bpf_called_helper(call);
  if (graft_bpf_map_argument(call, arguments[0]))
    memcpy(graft_bpf_writable(call, address, 8), &number, 8);
  return address;
}

static uint64_t give_context(graft_bpf_call *call, const uint64_t arguments[5], void *context) {
  (void)call, (void)arguments;
  return (uintptr_t)context;
}

static void all_of_it_can_be_mocked(void **state) {
  graft_link *link = link_of(state, 0, compile_bpf(needy));
  graft_bpf_add_helper(link, graft_bpf_helper_number("send_signal"), give_context, (void *)10);
  graft_bpf_add_function(link, "acquire", give_context, (void *)21);
  graft_bpf_add_function(link, "optional", give_context, (void *)22);
  graft_bpf_add_variable(link, "runqueues", &(int){23}, sizeof(int));
  graft_bpf_add_kconfig(link, "CONFIG_HZ=24");
  graft_bpf_add_map(link, "filter", give_context, (void *)25);
  graft_bpf_add_map(link, "storage", point_at_number, NULL);
  graft_module *module = must_finish(link);
  for (uint64_t what = 1; what <= 6; what++)
    assert_int_equal(must_run(module, "reach", what, 0), 19 + what);
  for (int i = 0; i < 10000; i++)
    assert_int_equal(must_run(module, "reach", 7, 0), 156);
  assert_false(graft_bpf_get_unsupported(module, 0, &(graft_bpf_unsupported){.size = 8}));
}

static void arenas_are_refused_by_name(void **state) {
  struct file map = compile_bpf(PRELUDE "MAP(heap, 33, 1, );");
  assert_error(refusal(link_of(state, GRAFT_BPF_TRAP_UNSUPPORTED, map)), GRAFT_ERROR_UNSUPPORTED,
               "map 'heap' is an arena");
  struct file cast = compile_bpf("int f(int __attribute__((address_space(1))) *p) { return *p; }");
  assert_error(refusal(link_of(state, 0, cast)), GRAFT_ERROR_UNSUPPORTED, "arenas are not");
}

static void kconfig_follows_libbpf(void **state) {
  struct file object = compile_bpf(
      "extern _Bool CONFIG_ABSENT __kconfig __weak, CONFIG_ON __kconfig, "
      "LINUX_HAS_BPF_COOKIE __kconfig;\n"
      "extern enum libbpf_tristate CONFIG_PART __kconfig; extern char CONFIG_NAME[4] __kconfig;\n"
      "extern short CONFIG_LOW __kconfig; extern unsigned LINUX_KERNEL_VERSION __kconfig;\n"
      "long f(void) { return !CONFIG_ABSENT && CONFIG_ON && LINUX_HAS_BPF_COOKIE &&\n"
      "  CONFIG_PART == TRI_MODULE && CONFIG_NAME[2] == 'c' && !CONFIG_NAME[3] &&\n"
      "  CONFIG_LOW == -32768 && LINUX_KERNEL_VERSION > 3 << 16; }\n");
  static const char text[] = "# CONFIG_ABSENT is not set\r\n\nCONFIG_ON=y\r\nCONFIG_PART=m\n"
                             "CONFIG_NAME=\"abcdef\"\nCONFIG_LOW=-0x8000";
  graft_link *link = link_of(state, 0, object);
  graft_bpf_add_kconfig(link, text);
  assert_int_equal(must_run(must_finish(link), "f", 0, 0), 1);

  static const char *const faults[][2] = {{"CONFIG_LOW=32768", "'CONFIG_LOW' needs a number"},
                                          {"CONFIG_ON=m", "'CONFIG_ON' needs y or n"},
                                          {"CONFIG_NAME=abc", "in double quotes"},
                                          {"\nCONFIG_ON y", "line 2"}};
  for (size_t i = 0; i < 4; i++) {
    link = link_of(state, 0, object);
    graft_bpf_add_kconfig(link, text);
    graft_bpf_add_kconfig(link, faults[i][0]);
    assert_error(refusal(link), GRAFT_ERROR_USAGE, faults[i][1]);
  }
}

static void tracing_answers_from_the_task(void **state) {
  struct file object = compile_bpf(
      PRELUDE
      "MAP(stacks, BPF_MAP_TYPE_STACK_TRACE, 0, __type(key, u32););\n"
      "struct task { u64 start; const char *name; }; char comm[16], name[8]; u64 frames[3];\n"
      "u64 ids(void) { bpf_get_current_comm(comm, 16); return bpf_get_current_pid_tgid(); }\n"
      "u64 follow(void) { struct task *task = (void *)bpf_get_current_task_btf(); u64 start;\n"
      "  if (bpf_probe_read_kernel(&start, 8, task)) return -1;\n"
      "  return start + bpf_probe_read_user_str(name, 8, task->name); }\n"
      "void store(void) { ((struct task *)bpf_get_current_task())->start = 0; }\n"
      "u64 stack(u64 flags) { bpf_get_stack(0, frames, 24, flags);\n"
      "  return bpf_get_stackid(0, &stacks, flags); }\n"
      "static long size(void *task, u64 *vma, u64 *to) { *to = vma[1] - vma[0]; return 0; }\n"
      "u64 mapping(u64 at) { u64 bytes; return bpf_find_vma(0, at, size, &bytes, 0) ?: bytes; }\n");
  const uint64_t task_struct[] = {100, 0x7f0000000000}, calls[] = {7, 8, 9};
  const graft_bpf_region regions[] = {{0xffff888000000000, task_struct, sizeof task_struct},
                                      {0x7f0000000000, "ab", 2},
                                      {0x7f0000000002, "c", 2}};
  graft_bpf_task task = {sizeof task,
                         .pid = 2,
                         .tgid = 1,
                         .comm = "a name that is too long",
                         .address = regions[0].address,
                         .kernel_stack = calls,
                         .kernel_stack_depth = 3,
                         .regions = regions,
                         .region_count = 3};
  graft_bpf_run_options options = {.task = &task, .arguments = {1}};
  graft_module *module = must_finish(link_of(state, 0, object));
  assert_int_equal(must_run_with(module, "ids", options), 0x100000002);
  assert_string_equal(must_lookup(module, "comm"), "a name that is ");
  assert_int_equal(must_run_with(module, "follow", options), 104);
  assert_string_equal(must_lookup(module, "name"), "abc");
  assert_int_equal(must_run(module, "follow", 0, 0), -1);
  assert_error(try_run_with(module, "store", options, NULL), GRAFT_ERROR_TRAP, "the task's memory");

  uint32_t id = must_run_with(module, "stack", options);
  uint64_t stored[127];
  assert_int_equal(graft_bpf_map_lookup(graft_bpf_find_map(module, "stacks"), &id, stored), 0);
  assert_memory_equal(stored, ((uint64_t[]){8, 9, 0}), 24);
  assert_memory_equal(must_lookup(module, "frames"), stored, 24);
  assert_int_equal(must_run(module, "stack", 0, 0), -EFAULT);
  options.arguments[0] = regions[0].address + 3;
  assert_int_equal(must_run_with(module, "mapping", options), sizeof task_struct);
}

static void a_seed_and_a_clock_make_runs_repeat(void **state) {
  struct file object = compile_bpf(
      PRELUDE
      "struct job { u64 name; struct bpf_timer timer; }; u64 fired;\n"
      "MAP(jobs, BPF_MAP_TYPE_HASH, 4, __type(key, u32); __type(value, struct job););\n"
      "static int fire(void *map, u32 *key, struct job *job) { fired = fired * 10 + *key;\n"
      "  if (*key == 1) bpf_timer_start(&job->timer, 0, 0); return 0; }\n"
      "u64 start(u32 key, u64 delay) { bpf_map_update_elem(&jobs, &key, &(struct job){}, 0);\n"
      "  struct job *job = bpf_map_lookup_elem(&jobs, &key);\n"
      "  return bpf_timer_init(&job->timer, &jobs, 1) | bpf_timer_set_callback(&job->timer, fire)"
      " | bpf_timer_start(&job->timer, delay, 0); }\n"
      "u64 now(void) { return bpf_ktime_get_boot_ns(); }\n"
      "u64 roll(void) { return bpf_get_prandom_u32(); }\n");
  graft_module *module = must_finish(link_of(state, 0, object));
  graft_bpf_set_seed(module, 0);
  uint64_t first = must_run(module, "roll", 0, 0);
  assert_int_not_equal(must_run(module, "roll", 0, 0), first);
  graft_bpf_set_seed(module, 0);
  assert_int_equal(must_run(module, "roll", 0, 0), first);

  graft_bpf_set_clock(module, 1000);
  assert_int_equal(must_run(module, "now", 0, 0), 1000);
  for (uint32_t key = 1; key <= 4; key++)
    assert_int_equal(must_run(module, "start", key, 50 - 10 * key), 0);
  assert_int_equal(graft_bpf_map_delete(graft_bpf_find_map(module, "jobs"), &(uint32_t){3}), 0);
  graft_bpf_set_clock(module, 1010);
  assert_true(graft_bpf_run_timers(module, NULL));
  assert_int_equal(*(uint64_t *)must_lookup(module, "fired"), 4);
  graft_bpf_set_clock(module, 2000);
  assert_true(graft_bpf_run_timers(module, NULL) && graft_bpf_run_timers(module, NULL));
  assert_int_equal(*(uint64_t *)must_lookup(module, "fired"), 4211);
}

static void strict_mode_traps_overruns(void **state) {
  struct file object = compile_bpf(
      PRELUDE
      "MAP(array, BPF_MAP_TYPE_ARRAY, 9, __type(key, u32); __type(value, u64[2]););\n"
      "u64 before[2], middle[2], after[2];\n"
      "__noinline u64 load(u64 *at) { return *at; }\n"
      "u64 global(long i) { u64 *volatile spilled = middle; return load(spilled + i); }\n"
      "u64 value(long i) { return ((u64 *)bpf_map_lookup_elem(&array, &(u32){4}))[i]; }\n"
      "u64 helper(long i) { return bpf_probe_read_kernel(middle + i, 8, before); }\n"
      "SEC(\"xdp\") u64 packet(struct xdp_md *xdp) { return ((char *)(long)xdp->data)[-1]; }\n");
  static const char *const traps[][2] = {{"global", "outside the global 'middle'"},
                                         {"value", "outside its value of map 'array'"},
                                         {"helper", "outside the global 'middle'"}};
  graft_module *lax = must_finish(link_of(state, 0, object));
  graft_module *strict = must_finish(link_of(state, GRAFT_BPF_STRICT, object));
  for (size_t i = 0; i < 3; i++) {
    for (int64_t index = -2; index < 4; index++) {
      must_run(lax, traps[i][0], index, 0);
      if (index == 0 || index == 1)
        must_run(strict, traps[i][0], index, 0);
      else
        assert_error(must_trap(strict, traps[i][0], index, 0), GRAFT_ERROR_TRAP, traps[i][1]);
    }
  }
  graft_bpf_run_options options = {.data = "12345678901234", .data_size = 14};
  assert_error(try_run_with(strict, "packet", options, NULL), GRAFT_ERROR_TRAP,
               "outside the packet");
}

static void coverage_counts_lines_and_branches(void **state) {
  struct file object = compile_bpf("volatile long odd, even;\n"
                                   "void f(long x) {\n"
                                   "  if (x & 1)\n"
                                   "    odd = bpf_get_prandom_u32();\n"
                                   "  even = 2;\n"
                                   "}\n");
  graft_module *module = must_finish(link_of(state, GRAFT_BPF_COVERAGE, object));
  for (uint64_t x = 0; x < 5; x++)
    must_run(module, "f", x, 0);
  uint64_t by_line[8] = {0}, taken = 0;
  graft_bpf_coverage coverage = {.size = sizeof coverage};
  for (size_t i = 0; graft_bpf_get_coverage(module, i, &coverage); i++) {
    assert_in_range(coverage.line, 0, 7);
    assert_true(!coverage.line || strstr(coverage.file, "<stdin>"));
    by_line[coverage.line] = coverage.count;
    taken += coverage.taken;
  }
  assert_memory_equal(by_line + 3, ((uint64_t[]){5, 2, 5}), 24);
  assert_int_equal(taken, 3);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      IN_SESSION(the_unsupported_traps_only_when_reached),
      IN_SESSION(all_of_it_can_be_mocked),
      IN_SESSION(arenas_are_refused_by_name),
      IN_SESSION(kconfig_follows_libbpf),
      IN_SESSION(tracing_answers_from_the_task),
      IN_SESSION(a_seed_and_a_clock_make_runs_repeat),
      IN_SESSION(strict_mode_traps_overruns),
      IN_SESSION(coverage_counts_lines_and_branches),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
