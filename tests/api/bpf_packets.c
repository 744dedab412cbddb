/* Contexts, redirects, batches and callbacks. tests/kernel/behaviour checks the helpers' results
 * against a kernel; this checks what a host sees of them. */
#include "support/bpf.h"

#include <string.h>

static const char source[] =
    "typedef unsigned long long u64; typedef unsigned u32;\n"
    "struct { __uint(type, BPF_MAP_TYPE_DEVMAP); __uint(max_entries, 4); __type(key, u32);\n"
    "  __type(value, u32); } ports SEC(\".maps\");\n"
    "struct { __uint(type, BPF_MAP_TYPE_PERF_EVENT_ARRAY); __uint(key_size, 4);\n"
    "  __uint(value_size, 4); } events SEC(\".maps\");\n"
    "SEC(\"tc\") int classify(struct __sk_buff *skb) { skb->mark += skb->len; skb->cb[4] = 9;\n"
    "  ((char *)(long)skb->data)[0] = 7; bpf_clone_redirect(skb, 5, 0);\n"
    "  return bpf_redirect(skb->ifindex + 1, BPF_F_INGRESS); }\n"
    "SEC(\"from-netdev\") int by_parameter(struct __sk_buff *skb) { return skb->len; }\n"
    "SEC(\"anything\") int by_host(u32 *skb) { return *skb; }\n"
    "SEC(\"socket\") int filter(struct __sk_buff *skb) { return skb->len; }\n"
    "SEC(\"tcp_probe\") int not_tc(u32 *data) { return *data; }\n"
    "SEC(\"xdp\") int forward(struct xdp_md *xdp) { unsigned char *data = (void "
    "*)(long)xdp->data;\n"
    "  if (data[0] == 9) return data[64];\n"
    "  bpf_xdp_adjust_head(xdp, -2); return bpf_redirect_map(&ports, data[0], XDP_DROP); }\n"
    "SEC(\"xdp\") int sample(struct xdp_md *xdp) { short header = 0x2211;\n"
    "  return bpf_perf_event_output(xdp, &events, 3ULL << 32 | BPF_F_CURRENT_CPU, &header, 2); }\n"
    "static long add_one(u64 i, u64 *sum) { ++*sum; return 0; }\n"
    "SEC(\"xdp\") int weigh(struct xdp_md *xdp) { unsigned char *data = (void *)(long)xdp->data;\n"
    "  u64 size = xdp->data_end - xdp->data, sum = xdp->ingress_ifindex++;\n"
    "  sum += xdp->rx_queue_index++ + xdp->egress_ifindex++ + (xdp->data - xdp->data_meta++);\n"
    "  for (u64 i = 0; i < size; i++) sum += data[i] * (i + 1);\n"
    "  if (size % 7 == 0) bpf_xdp_adjust_head(xdp, -4);\n"
    "  bpf_loop(2, add_one, &sum, 0); return sum; }\n"
    "SEC(\"xdp\") int last_byte(struct xdp_md *xdp) { char *data = (void *)(long)xdp->data;\n"
    "  char *end = (void *)(long)xdp->data_end; end[data[0] - 1] = 1; return end[data[1] - 1]; }\n"
    "SEC(\"xdp\") int spin(struct xdp_md *xdp) { u32 turns = 0;\n"
    "  for (;; turns++) asm volatile goto(\"may_goto %l0\" :::: out); out: return turns; }\n"
    "SEC(\"kprobe/f\") int probe(u64 *registers) { return registers[1]++ + registers[20]; }\n"
    "int trim(struct xdp_md *xdp) { volatile char *data = (void *)(long)xdp->data;\n"
    "  data[63]; bpf_xdp_adjust_tail(xdp, -data[0]); return data[63]; }\n"
    "static long inner(u64 i, u64 *sum) { *sum += i; return 0; }\n"
    "static long outer(u64 i, u64 *sum) { bpf_loop(i, inner, sum, 0); return i == 50; }\n"
    "u64 nested(u32 count) { u64 sum = 0; return bpf_loop(count, outer, &sum, 0) * 100000 + sum; "
    "}\n"
    "static long endless(u64 i, void *unused) { return bpf_loop(1, endless, 0, 0); }\n"
    "u64 recurse(void) { return bpf_loop(1, endless, 0, 0); }\n"
    "static long fault(u64 i, u64 *at) { return *at; }\n"
    "u64 trap_inside(u64 *at) { return bpf_loop(2, fault, at, 0); }\n"
    "u64 call_address(void *function) { return bpf_loop(1, function, 0, 0); }\n";

enum {
  FRAME_BYTES = 64,
  SKB_WORDS = 48,
};

static uint64_t engine;
static graft_session *session;
static graft_module *module;

static graft_module *link_with_budget(uint64_t max_steps) {
  static struct file object;
  if (!object.bytes)
    object = compile_bpf(source);
  graft_link *link =
      new_bpf_link(session, (graft_bpf_options){.flags = engine, .max_steps = max_steps});
  graft_bpf_set_program_type(link, "by_host", GRAFT_BPF_PROGRAM_SCHED_ACT);
  return must_finish_with(link, object);
}

static int set_up(void **state) {
  (void)state;
  session = graft_session_new(NULL, NULL);
  module = link_with_budget(0);
  return 0;
}

static int tear_down(void **state) {
  (void)state;
  graft_session_free(session);
  return 0;
}

static size_t word_of(const graft_bpf_program *program, const char *name) {
  graft_bpf_field field = {.size = sizeof field};
  for (size_t i = 0; graft_bpf_get_context_field(program, i, &field); i++)
    if (strcmp(field.name, name) == 0)
      break;
  assert_string_equal(field.name, name);
  return field.offset / 4;
}

static void a_host_sets_and_reads_a_context(void **state) {
  (void)state;
  const graft_bpf_program *program = must_find_program(module, "classify");
  uint8_t frame[FRAME_BYTES] = {0};
  uint32_t skb[SKB_WORDS] = {0};
  size_t frame_size = sizeof frame, skb_size = sizeof skb;
  graft_bpf_redirect redirect;
  skb[word_of(program, "mark")] = 100;
  skb[word_of(program, "ifindex")] = 3;
  uint64_t verdict = must_run_with(module, "classify",
                                   (graft_bpf_run_options){.data = frame,
                                                           .data_size = sizeof frame,
                                                           .output = frame,
                                                           .output_size = &frame_size,
                                                           .context = skb,
                                                           .context_size = sizeof skb,
                                                           .context_output = skb,
                                                           .context_output_size = &skb_size,
                                                           .redirect = &redirect});
  assert_string_equal(graft_bpf_verdict_name(program, verdict), "TC_ACT_REDIRECT");
  assert_int_equal(skb[word_of(program, "mark")], 100 + FRAME_BYTES);
  assert_int_equal(skb[word_of(program, "cb") + 4], 9);
  assert_int_equal(skb[word_of(program, "data_end")], FRAME_BYTES);
  assert_int_equal(frame[0], 7);
  assert_int_equal(redirect.kind, GRAFT_BPF_REDIRECT_DEVICE);
  assert_int_equal(redirect.target, 4);
  assert_int_equal(redirect.clone_target, 5);
}

static void a_tc_program_never_takes_the_packet_for_its_context(void **state) {
  (void)state;
  static const uint8_t frame[FRAME_BYTES] = {42};
  graft_bpf_run_options options = {.data = frame, .data_size = sizeof frame};
  assert_int_equal(must_run_with(module, "by_parameter", options), FRAME_BYTES);
  assert_int_equal(must_run_with(module, "by_host", options), FRAME_BYTES);
  assert_int_equal(must_run_with(module, "not_tc", options), 42);
  assert_int_equal(must_run_with(module, "filter", options), FRAME_BYTES - 14);
  options.flags = GRAFT_BPF_RUN_LINK_LAYER;
  assert_int_equal(must_run_with(module, "filter", options), FRAME_BYTES);
}

static void programs_are_listed_with_their_types(void **state) {
  (void)state;
  static const char *const types[] = {"sched_cls", "sched_cls", "sched_act", "socket_filter",
                                      "function",  "xdp",       "xdp",       "xdp",
                                      "xdp",       "xdp",       "kprobe"};
  for (size_t i = 0; i < 11; i++) {
    graft_bpf_program_info info = {.size = sizeof info};
    graft_bpf_program_get_info(graft_bpf_program_at(module, i), &info);
    assert_string_equal(info.type_name, types[i]);
  }
  assert_null(graft_bpf_program_at(module, 11));
}

static void a_plain_context_is_padded(void **state) {
  (void)state;
  uint64_t registers[2] = {0, 5};
  size_t size = sizeof registers;
  graft_bpf_run_options options = {.context = registers,
                                   .context_size = size,
                                   .context_output = registers,
                                   .context_output_size = &size};
  assert_int_equal(must_run_with(module, "probe", options), 5);
  assert_int_equal(registers[1], 6);
  assert_int_equal(size, sizeof registers);
  options.data = "";
  assert_error(try_run_with(module, "probe", options, NULL), GRAFT_ERROR_USAGE, "not both");
}

static void a_batch_stops_at_a_trap(void **state) {
  (void)state;
  graft_bpf_map *ports = graft_bpf_find_map(module, "ports");
  assert_int_equal(graft_bpf_map_update(ports, &(uint32_t){1}, &(uint32_t){30}, GRAFT_BPF_ANY), 0);
  uint8_t frames[4][FRAME_BYTES] = {{1}, {2}, {9}, {1}}, output[4];
  graft_bpf_redirect redirects[4];
  graft_bpf_packet packets[4];
  for (size_t i = 0; i < 4; i++)
    packets[i] = (graft_bpf_packet){frames[i], FRAME_BYTES, NULL, 0, &redirects[i], 99};
  packets[0].output = output;
  packets[0].output_size = sizeof output;
  graft_error *error;
  assert_int_equal(
      graft_bpf_run_batch(must_find_program(module, "forward"), NULL, packets, 4, &error), 2);
  assert_error(error, GRAFT_ERROR_TRAP, "past the end of the packet");
  assert_int_equal(packets[0].result, 4);
  assert_int_equal(packets[1].result, 1);
  assert_int_equal(packets[3].result, 99);
  assert_int_equal(packets[0].output_size, FRAME_BYTES + 2);
  assert_int_equal(packets[1].output_size, FRAME_BYTES + 2);
  assert_memory_equal(output, "\0\0\1\0", 4);
  assert_ptr_equal(redirects[0].map, ports);
  assert_int_equal(redirects[0].target, 30);
  assert_int_equal(redirects[1].kind, GRAFT_BPF_REDIRECT_NONE);
}

/* Runs after the first take short cuts, which depend on the size and on what the last run did. */
static void every_run_sees_only_its_own_packet(void **state) {
  (void)state;
  enum {
    COUNT = 300
  };
  static uint8_t frames[COUNT][14 + COUNT];
  graft_bpf_packet packets[COUNT];
  uint64_t sums[COUNT];
  for (size_t i = 0; i < COUNT; i++) {
    size_t size = 14 + i * 37 % COUNT; /* each once */
    packets[i] = (graft_bpf_packet){.data = frames[i], .data_size = size};
    sums[i] = 3;
    for (size_t at = 0; at < size; at++) {
      frames[i][at] = i * 31 + at * 7;
      sums[i] += frames[i][at] * (at + 1);
    }
    graft_bpf_run_options options = {.data = frames[i], .data_size = size};
    assert_int_equal(must_run_with(module, "weigh", options), sums[i]);
  }
  assert_int_equal(
      graft_bpf_run_batch(must_find_program(module, "weigh"), NULL, packets, COUNT, NULL), COUNT);
  for (size_t i = 0; i < COUNT; i++) {
    assert_int_equal(packets[i].result, sums[i]);
    assert_int_equal(packets[i].output_size,
                     packets[i].data_size + (packets[i].data_size % 7 ? 0 : 4));
  }
}

static size_t run_three(const graft_module *in, const char *name, const uint8_t last[FRAME_BYTES],
                        graft_bpf_packet packets[3]) {
  static const uint8_t longer[FRAME_BYTES + 8];
  packets[0] = packets[1] = (graft_bpf_packet){.data = longer, .data_size = sizeof longer};
  packets[2] = (graft_bpf_packet){.data = last, .data_size = FRAME_BYTES};
  return graft_bpf_run_batch(must_find_program(in, name), NULL, packets, 3, NULL);
}

static void each_run_of_a_batch_has_its_own_bounds_and_budgets(void **state) {
  (void)state;
  graft_bpf_packet packets[3];
  assert_int_equal(run_three(module, "last_byte", (uint8_t[FRAME_BYTES]){0, 0}, packets), 3);
  assert_int_equal(run_three(module, "last_byte", (uint8_t[FRAME_BYTES]){1, 0}, packets), 2);
  assert_int_equal(run_three(module, "last_byte", (uint8_t[FRAME_BYTES]){0, 1}, packets), 2);
  assert_int_equal(run_three(module, "last_byte", NULL, packets), 2);
  if (engine == GRAFT_BPF_INTERPRET)
    return;
  /* Enough for one run, but not for two. */
  assert_int_equal(run_three(link_with_budget(5 << 23), "spin", (uint8_t[FRAME_BYTES]){0}, packets),
                   3);
  assert_int_equal(packets[2].result, 1 << 23);
}

static void a_shorter_packet_has_shorter_bounds(void **state) {
  (void)state;
  uint8_t frame[FRAME_BYTES] = {[63] = 5};
  graft_bpf_run_options options = {.data = frame, .data_size = FRAME_BYTES};
  assert_int_equal(must_run_with(module, "trim", options), 5);
  frame[0] = 1;
  assert_error(try_run_with(module, "trim", options, NULL), GRAFT_ERROR_TRAP, "past the end");
}

static void a_perf_event_ends_with_the_packet(void **state) {
  (void)state;
  graft_bpf_run_options options = {.data = "abcdefghijklmn", .data_size = 14};
  assert_int_equal(must_run_with(module, "sample", options), 0);
  char record[8];
  size_t size = sizeof record;
  assert_int_equal(graft_bpf_map_take_record(graft_bpf_find_map(module, "events"), record, &size),
                   0);
  assert_int_equal(size, 5);
  assert_memory_equal(record, "\021\042abc", 5);
}

static void callbacks_are_confined(void **state) {
  (void)state;
  assert_int_equal(must_run(module, "nested", 5, 0), 5 * 100000 + 10);
  assert_error(must_trap(module, "recurse", 0, 0), GRAFT_ERROR_TRAP, "stack overflow");
  assert_error(must_trap(module, "trap_inside", 8, 0), GRAFT_ERROR_TRAP, "in 'fault'");
  assert_error(must_trap(module, "call_address", 0x1000008, 0), GRAFT_ERROR_TRAP, "not a function");
  assert_int_equal(must_run(module, "nested", 100, 0), 51 * 100000 + 20825);
}

/* Both engines must find the same, so the first one's answer is kept. */
static void a_budget_counts_callbacks_exactly(void **state) {
  (void)state;
  static uint64_t needed;
  uint64_t too_few = 1, enough = 1 << 16;
  while (too_few + 1 < enough) {
    uint64_t budget = (too_few + enough) / 2;
    graft_error *error = try_run_with(link_with_budget(budget), "nested",
                                      (graft_bpf_run_options){.arguments = {30}}, NULL);
    *(error ? &too_few : &enough) = budget;
    graft_error_free(error);
  }
  assert_in_range(enough, 30 * 29 / 2 * 4, 10000);
  assert_int_equal(enough, needed ? needed : enough);
  needed = enough;
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
  const struct CMUnitTest tests[] = {
      TEST(a_host_sets_and_reads_a_context),
      TEST(a_tc_program_never_takes_the_packet_for_its_context),
      TEST(programs_are_listed_with_their_types),
      TEST(a_plain_context_is_padded),
      TEST(a_batch_stops_at_a_trap),
      TEST(every_run_sees_only_its_own_packet),
      TEST(each_run_of_a_batch_has_its_own_bounds_and_budgets),
      TEST(a_shorter_packet_has_shorter_bounds),
      TEST(a_perf_event_ends_with_the_packet),
      TEST(callbacks_are_confined),
      TEST(a_budget_counts_callbacks_exactly),
  };
  int failures = cmocka_run_group_tests_name("compiled", tests, NULL, NULL);
  engine = GRAFT_BPF_INTERPRET;
  return failures + cmocka_run_group_tests_name("interpreted", tests, NULL, NULL);
}
