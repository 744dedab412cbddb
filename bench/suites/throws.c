/* The cost of a C++ exception in a host with many modules, against the same host with none. Each
 * sample is a process of its own, since only one throw can be the first. */
#include "harness/bench.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
  MODULES = 50000,
  MOST_ROUNDS = 101,
};

struct unwinder {
  const char *name;
  const char *library; /* part of its path */
  const char *flags;
};

static const struct unwinder unwinders[] = {
    {"libgcc", "libgcc_s", ""},
    {"LLVM", "libunwind", "-Wl,--no-as-needed /usr/lib/llvm-19/lib/libunwind.so.1"},
};

static const struct scene {
  const char *name;
  int modules;
  const char *route;
} scenes[] = {
    {"native", 0, "host"},
    {"only in the host", MODULES, "host"},
    {"through modules", MODULES, "through"},
};

struct samples {
  double first[MOST_ROUNDS], later[MOST_ROUNDS];
};

static void take_sample(const struct unwinder *unwinder, const struct scene *scene,
                        struct samples *samples, size_t round) {
  shell("./throwing-host-%s pass-through.o %d %s > throws.txt", unwinder->name, scene->modules,
        scene->route);
  char *rest = read_file("throws.txt").bytes;
  samples->first[round] = strtod(rest, &rest);
  samples->later[round] = strtod(rest, &rest);
  if (!strstr(rest, unwinder->library))
    fail("the host was meant to use %s, but used%s", unwinder->library, rest);
}

static void measure(const struct unwinder *unwinder) {
  shell("g++ -O2 -I\"$SOURCE_ROOT/include\" \"$WORKLOADS/throwing-host.cpp\" pass-through.o "
        "'" BUILD_ROOT "/libgraft.a' %s -o throwing-host-%s",
        unwinder->flags, unwinder->name);
  struct samples samples[COUNT(scenes)];
  size_t rounds = settings.rounds < MOST_ROUNDS ? settings.rounds : MOST_ROUNDS;
  for (size_t round = 0; round < rounds; round++)
    for (size_t i = 0; i < COUNT(scenes); i++)
      take_sample(unwinder, &scenes[i], &samples[i], round);

  double first[COUNT(scenes)], later[COUNT(scenes)];
  printf("  %-24s %12s %12s\n", unwinder->name, "first throw", "later ones");
  for (size_t i = 0; i < COUNT(scenes); i++) {
    first[i] = median(samples[i].first, rounds);
    later[i] = median(samples[i].later, rounds);
    printf("  %-24s %12s %12s\n", scenes[i].name, show_seconds(first[i]), show_seconds(later[i]));
  }
  for (size_t i = 1; i < COUNT(scenes); i++) {
    expect_at_most(text("first throw against native, %s", scenes[i].name), first[i] / first[0], 3,
                   "x");
    expect_at_most(text("later throws against native, %s", scenes[i].name), later[i] / later[0], 3,
                   "x");
  }
}

SUITE(throws, "A C++ exception, with 50,000 modules loaded") {
  make_input("pass-through.o", "g++ -O2 -fPIC -c \"$WORKLOADS/pass-through.cpp\" -o $OUT");
  for (size_t i = 0; i < COUNT(unwinders); i++)
    measure(&unwinders[i]);
}
