/* What a host that links once pays: nothing of graft's is warm, and the session has no memory. Each
 * sample is a new process, since a forked one also pays for every page that it touches again. */
#include "harness/links.h"

#include <stdio.h>
#include <stdlib.h>

enum {
  PROCESSES = 201
};

static double time_first_link(const char *path) {
  char line[64] = "";
  FILE *output = popen(text("exec ./first-link %s", path), "r");
  if (!output || !fgets(line, sizeof line, output) || pclose(output) != 0)
    fail("the first link of %s failed", path);
  return strtod(line, NULL);
}

SUITE(first_link, "The first link of a process, session included") {
  struct workload workload = small_workload();
  shell("gcc -O2 -I\"$SOURCE_ROOT/include\" \"$WORKLOADS/first-link.c\" '%s/libgraft.a' "
        "-Wl,-z,now -o first-link",
        BUILD_ROOT);
  const char *names[] = {"graft", "dlopen"};
  const char *paths[] = {workload.object.path, workload.library};
  double samples[COUNT(paths)][PROCESSES];
  double seconds[COUNT(paths)];
  for (size_t process = 0; process < PROCESSES; process++)
    for (size_t i = 0; i < COUNT(paths); i++)
      samples[i][process] = time_first_link(paths[i]);
  for (size_t i = 0; i < COUNT(paths); i++) {
    seconds[i] = median(samples[i], PROCESSES);
    printf("  %-24s %s\n", names[i], show_seconds(seconds[i]));
  }
  expect_at_most("time against dlopen of the same code", seconds[0] / seconds[1], 2, "x");
}
