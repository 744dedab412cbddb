/* What a host that links once pays: nothing of graft's is warm, and the session has no memory. */
#include "harness/links.h"

#include <stdio.h>

enum {
  PROCESSES = 201
};

static struct workload workload;

static void link_once(void *seconds, const void *context) {
  const struct linker *linker = context;
  seconds_now(); /* its own first call is not the linker's cost */
  double start = seconds_now();
  void *session = linker->open();
  void *module = linker->load(session, &workload);
  if (((entry_function)linker->lookup(session, module, "entry"))() != workload.entry_result)
    fail("under %s, 'entry' returned a wrong result", linker->name);
  linker->unload(session, module);
  *(double *)seconds = seconds_now() - start;
}

SUITE(first_link, "The first link of a forked process, session included") {
  workload = small_workload();
  const struct linker *linkers[] = {&graft_linker, &dlopen_linker};
  double samples[COUNT(linkers)][PROCESSES];
  double seconds[COUNT(linkers)];
  for (size_t process = 0; process < PROCESSES; process++)
    for (size_t i = 0; i < COUNT(linkers); i++)
      in_child(link_once, linkers[i], &samples[i][process], sizeof(double));
  for (size_t i = 0; i < COUNT(linkers); i++) {
    seconds[i] = median(samples[i], PROCESSES);
    printf("  %-24s %s\n", linkers[i]->name, show_seconds(seconds[i]));
  }
  expect_at_most("time against dlopen of the same code", seconds[0] / seconds[1], 2, "x");
}
