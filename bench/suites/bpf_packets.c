/* What one short packet costs, from the host's call to its result. */
#include "harness/links.h"
#include "workloads/bpf/lookups.h"

#include <dlfcn.h>
#include <graft/bpf.h>
#include <stdio.h>
#include <string.h>

#define SOURCE "\"$WORKLOADS/bpf/lookups.c\""

enum {
  PACKET_BYTES = 64,
  FLOWS = 256,
  ROUNDS = 16, /* over all flows, in one timed run */
  BATCH = 64,
};

static uint8_t frames[FLOWS][PACKET_BYTES];
static graft_bpf_packet packets[FLOWS];
static uint64_t (*run_natively)(const uint8_t *data, uint64_t size);

static void check_verdicts(uint64_t sum) {
  if (sum != (uint64_t)PASS * FLOWS * ROUNDS)
    fail("a packet did not pass");
}

static void run_native(void *context) {
  (void)context;
  uint64_t sum = 0;
  for (size_t i = 0; i < (size_t)FLOWS * ROUNDS; i++)
    sum += run_natively(frames[i % FLOWS], PACKET_BYTES);
  check_verdicts(sum);
}

static void run_singly(void *program) {
  graft_bpf_run_options options = {sizeof options, .data_size = PACKET_BYTES};
  uint64_t sum = 0;
  for (size_t i = 0; i < (size_t)FLOWS * ROUNDS; i++) {
    uint64_t verdict = 0;
    options.data = frames[i % FLOWS];
    graft_bpf_run(program, &options, &verdict, NULL);
    sum += verdict;
  }
  check_verdicts(sum);
}

static void run_batched(void *program) {
  uint64_t sum = 0;
  for (size_t i = 0; i < (size_t)FLOWS * ROUNDS; i += BATCH) {
    graft_bpf_packet *batch = &packets[i % FLOWS];
    size_t done = graft_bpf_run_batch(program, NULL, batch, BATCH, NULL);
    for (size_t j = 0; j < done; j++)
      sum += batch[j].result;
  }
  check_verdicts(sum);
}

static void add_flows(const graft_module *module, void *library) {
  void (*allow)(uint32_t source, const struct service *service);
  if (!library || !(*(void **)&run_natively = dlsym(library, "run")) ||
      !(*(void **)&allow = dlsym(library, "allow")))
    fail("%s", dlerror());
  uint64_t random = 1, zero = 0;
  for (size_t i = 0; i < FLOWS; i++) {
    random = random * 6364136223846793005 + 1442695040888963407;
    uint32_t source = random >> 32;
    struct service service = {source * 31 + 7, (uint16_t)(random >> 16)};
    struct headers headers = {
        .source = source, .destination = service.address, .destination_port = service.port};
    memcpy(frames[i] + TYPE_OFFSET, &(uint16_t){IPV4_TYPE}, sizeof(uint16_t));
    memcpy(frames[i] + ETHERNET_BYTES, &headers, sizeof headers);
    packets[i] = (graft_bpf_packet){.data = frames[i], .data_size = PACKET_BYTES};
    allow(source, &service);
    graft_bpf_map_update(graft_bpf_find_map(module, "sources"), &source, &zero, GRAFT_BPF_ANY);
    graft_bpf_map_update(graft_bpf_find_map(module, "services"), &service, &zero, GRAFT_BPF_ANY);
  }
}

SUITE(bpf_packets, "Confined XDP on 64-byte packets, against C with plain tables") {
  struct file object = make_input(
      "lookups.bpf.o",
      "clang-22 -O2 -g -target bpf -mcpu=v4 -I/usr/include/$(cc -print-multiarch) -c " SOURCE
      " -o $OUT");
  make_input("./bpf-lookups.so", "clang-22 -O2 -fPIC -shared " SOURCE " -o $OUT");
  graft_error *error;
  graft_module *module =
      graft_load(graft_linker.open(), object.path, object.bytes, object.size, &error);
  check(error);
  add_flows(module, dlopen("./bpf-lookups.so", RTLD_NOW));

  void *lookups = (void *)graft_bpf_find_program(module, "filter", NULL);
  void *empty = (void *)graft_bpf_find_program(module, "empty", NULL);
  struct trial trials[] = {
      {"native", run_native, .context = NULL},           {"graft", run_singly, .context = lookups},
      {"batched", run_batched, .context = lookups},      {"empty", run_singly, .context = empty},
      {"empty, batched", run_batched, .context = empty},
  };
  time_trials(trials, COUNT(trials));
  for (size_t i = 0; i < COUNT(trials); i++)
    printf("  %-16s %6.1f ns a packet\n", trials[i].name,
           trials[i].seconds * 1e9 / (FLOWS * ROUNDS));
  expect_at_most("two hash lookups through graft_bpf_run, against native",
                 trials[1].seconds / trials[0].seconds, 6, "x");
  expect_at_most("the same, batched", trials[2].seconds / trials[0].seconds, 3, "x");
}
