/* Modules that are too large for the memory that small ones share, in their thousands. */
#include "harness/links.h"

#include <stdio.h>

enum {
  FEW = 300,
  MANY = 10000,
  BATCH = 100, /* more than a session keeps ready after an unload */
  ROUNDS = 15,
};

struct costs {
  double link_seconds, unload_seconds;
};

static struct workload workload;

static void measure_beside(void *result, const void *count) {
  static void *modules[MANY];
  size_t total = *(const size_t *)count;
  void *session = graft_linker.open();
  for (size_t i = 0; i < total; i++)
    modules[i] = graft_linker.load(session, &workload);
  double links[ROUNDS], unloads[ROUNDS];
  for (size_t round = 0; round < ROUNDS; round++) {
    size_t stride = total / BATCH;
    void **first = modules + round % stride;
    double start = seconds_now();
    for (size_t i = 0; i < BATCH; i++)
      graft_linker.unload(session, first[i * stride]);
    double middle = seconds_now();
    for (size_t i = 0; i < BATCH; i++) {
      first[i * stride] = graft_linker.load(session, &workload);
      if (((entry_function)graft_lookup(first[i * stride], "entry"))() != workload.entry_result)
        fail("'entry' returned a wrong result");
    }
    unloads[round] = (middle - start) / BATCH;
    links[round] = (seconds_now() - middle) / BATCH;
  }
  *(struct costs *)result = (struct costs){median(links, ROUNDS), median(unloads, ROUNDS)};
}

SUITE(large_modules, "Linking and unloading beside many modules of over 256 KiB") {
  workload = make_workload(make_input(
      "large-table.o", "echo 'long table[40000]; long entry(void) { return table[39999] + 42; }' |"
                       " gcc -O2 -fPIC -c -x c - -o \"$OUT\""));
  const size_t counts[] = {FEW, MANY};
  struct costs costs[COUNT(counts)];
  for (size_t i = 0; i < COUNT(counts); i++) {
    in_child(measure_beside, &counts[i], &costs[i], sizeof *costs);
    printf("  beside %-6zu link %s", counts[i], show_seconds(costs[i].link_seconds));
    printf(", unload %s\n", show_seconds(costs[i].unload_seconds));
  }
  expect_at_most("a link beside 10,000 against beside 300",
                 costs[1].link_seconds / costs[0].link_seconds, 2, "x");
  expect_at_most("an unload, likewise", costs[1].unload_seconds / costs[0].unload_seconds, 2, "x");
}
