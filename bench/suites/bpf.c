/* BPF against the same source built natively: how fast it runs, and how fast it links. */
#include "harness/links.h"

#include <dlfcn.h>
#include <graft/bpf.h>
#include <math.h>
#include <stdio.h>

#define FOR_BPF "clang-22 -O2 -target bpf -mcpu=v4 -fno-builtin"
#define NATIVELY "clang-22 -O2 -fPIC -fvisibility=protected"

struct runner {
  uint64_t (*native)(const void *data, uint64_t size);
  const graft_bpf_program *program;
  struct file data;
  uint64_t expected;
};

static uint64_t run_bpf(const graft_bpf_program *program, struct file data) {
  graft_bpf_run_options options = {sizeof options, .data = data.bytes, .data_size = data.size};
  graft_error *error;
  uint64_t result = 0;
  graft_bpf_run(program, &options, &result, &error);
  check(error);
  return result;
}

static void run_once(void *context) {
  const struct runner *runner = context;
  uint64_t result = runner->program ? run_bpf(runner->program, runner->data)
                                    : runner->native(runner->data.bytes, runner->data.size);
  if (result != runner->expected || result == 0)
    fail("a program returned %ju, and natively %ju", (uintmax_t)result,
         (uintmax_t)runner->expected);
}

static struct runner native_runner(const char *name) {
  const char *library = text("./bpf-%s.so", name);
  make_input(library, NATIVELY " -shared \"$WORKLOADS/bpf/%s.c\" -o $OUT", name);
  struct runner runner = {.data =
                              make_input("capture", "\"$WORKLOADS/bpf/generate-capture\" > $OUT")};
  void *handle = dlopen(library, RTLD_NOW);
  if (!handle || !(*(void **)&runner.native = dlsym(handle, "run")))
    fail("%s", dlerror());
  runner.expected = runner.native(runner.data.bytes, runner.data.size);
  return runner;
}

static struct runner bpf_runner(struct runner runner, const char *name, const char *flags,
                                graft_bpf_options options) {
  struct file object = make_input(text("%s%s.bpf.o", name, flags),
                                  FOR_BPF " %s -c \"$WORKLOADS/bpf/%s.c\" -o $OUT", flags, name);
  graft_error *error;
  graft_link *link = graft_link_new(graft_linker.open(), NULL, &error);
  check(error);
  options.size = sizeof options;
  graft_bpf_configure(link, &options);
  graft_link_add(link, object.path, object.bytes, object.size, 0);
  graft_module *module = graft_link_finish(link, &error);
  check(error);
  runner.program = graft_bpf_find_program(module, "run", &error);
  check(error);
  return runner;
}

static const char *show_ratio(const struct trial *trial, const struct trial *native) {
  return text("%.2fx", trial->seconds / native->seconds);
}

/* Multiplies the products by the time of compiled BPF over the native time, without a step budget
 * and with one. */
static void race_engines(const char *name, double *product, double *budget_product) {
  struct runner native = native_runner(name);
  struct runner runners[] = {
      native,
      bpf_runner(native, name, "", (graft_bpf_options){0}),
      bpf_runner(native, name, "", (graft_bpf_options){.max_steps = UINT64_MAX}),
      bpf_runner(native, name, "", (graft_bpf_options){.flags = GRAFT_BPF_INTERPRET}),
  };
  struct trial trials[] = {
      {"native", run_once, .context = &runners[0]},
      {"graft", run_once, .context = &runners[1]},
      {"budget", run_once, .context = &runners[2]},
      {"interpreter", run_once, .context = &runners[3]},
  };
  /* By itself, since it is slow enough to starve the others of turns. */
  time_trials(trials, COUNT(trials) - 1);
  time_trials(&trials[COUNT(trials) - 1], 1);
  printf("  %-12s %11s %11s %9s %14s %12s\n", name, show_seconds(trials[0].seconds),
         show_seconds(trials[1].seconds), show_ratio(&trials[1], trials),
         show_ratio(&trials[2], trials), show_ratio(&trials[3], trials));
  *product *= trials[1].seconds / trials[0].seconds;
  *budget_product *= trials[2].seconds / trials[0].seconds;
}

static void race_dispatches(void) {
  struct runner native = native_runner("vm");
  struct runner tables = bpf_runner(native, "vm", "", (graft_bpf_options){0});
  struct runner branches = bpf_runner(native, "vm", "-fno-jump-tables", (graft_bpf_options){0});
  struct trial trials[] = {{"graft", run_once, .context = &tables},
                           {"branches", run_once, .context = &branches}};
  time_trials(trials, COUNT(trials));
  printf("  vm with -fno-jump-tables: %s, against %s with them (%s)\n",
         show_seconds(trials[1].seconds), show_seconds(trials[0].seconds),
         show_ratio(&trials[1], trials));
}

SUITE(bpf_run, "Confined BPF against clang-22 -O2") {
  static const char *const names[] = {"vm", "hash", "sieve", "parser"};
  printf("  %-12s %11s %11s %9s %14s %12s\n", "", "native", "compiled", "ratio", "with a budget",
         "interpreted");
  size_t count = COUNT(names);
  double product = 1, budget_product = 1;
  for (size_t i = 0; i < count; i++)
    race_engines(names[i], &product, &budget_product);
  race_dispatches();
  expect_at_most("time against native, geometric mean", pow(product, 1 / (double)count), 1.35, "x");
  expect_at_most("the same with a step budget", pow(budget_product, 1 / (double)count), 1.6, "x");
}

/* A race calls a plain function, so the program that was looked up last waits here for it. */
static const graft_bpf_program *looked_up;

static long call_looked_up(void) {
  return (long)run_bpf(looked_up, (struct file){0});
}

static void *look_up_program(void *session, void *module, const char *symbol) {
  (void)session;
  looked_up = graft_bpf_find_program(module, symbol, NULL);
  return looked_up ? (void *)call_looked_up : NULL;
}

SUITE(bpf_link, "Linking and compiling 1,000 BPF instructions") {
  struct workload twin =
      make_workload(make_input("rules.o", NATIVELY " -c \"$WORKLOADS/bpf/rules.c\" -o $OUT"));
  struct workload bpf = twin;
  bpf.object = make_input("rules.bpf.o", FOR_BPF " -c \"$WORKLOADS/bpf/rules.c\" -o $OUT");
  struct linker bpf_linker = graft_linker;
  bpf_linker.lookup = look_up_program;
  struct contestant both[] = {
      {.linker = &bpf_linker, .workload = &bpf, .label = "graft, BPF"},
      {.linker = &jitlink_linker, .workload = &twin, .label = "JITLink, native twin"},
  };
  race(both, COUNT(both));
  expect_at_least("speed against JITLink", both[1].repeated_seconds / both[0].repeated_seconds, 5,
                  "x");
}
