/* The edit loop of a test suite: from the end of the compile to the first test's result. Every
 * contestant gets the same command for the compiler, as it would from a build. As in a rebuild,
 * the output exists already, which saves the launcher from asking the compiler for its ld line. */
#include "harness/bench.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#define GOOGLETEST "/usr/src/googletest/googletest"

enum {
  GRAFT,
  MOLD,
  LLD,
  WAYS,
  MOST_WORDS = 10
};

struct way {
  const char *link[MOST_WORDS];
  const char *program;
};

static void run_first_test(void *context) {
  const struct way *way = context;
  run_program(
      (const char *[]){way->program, "--gtest_filter=GetRandomSeedFromFlagTest.HandlesZero", NULL},
      "1 passed\n");
}

static void link_and_test(void *context) {
  const struct way *way = context;
  run_program(way->link, "");
  run_first_test(context);
}

/* GoogleTest's own unit tests and its library, as a Debug build compiles them. */
static void make_inputs(void) {
  const char *compile = "g++ -g -I" GOOGLETEST " -I" GOOGLETEST "/include -c -o $OUT";
  make_input("gtest-all.o", "%s " GOOGLETEST "/src/gtest-all.cc", compile);
  make_input("gtest-tests.o", "%s " GOOGLETEST "/test/gtest_unittest.cc", compile);
  make_input("gtest-main.o", "%s \"$WORKLOADS/gtest-main.cpp\"", compile);
  make_input("libgtest-debug.a", "rm -f $OUT && ar rc $OUT gtest-all.o gtest-main.o");
  shell("mkdir -p linkers && ln -sf \"$(command -v ld.lld-22)\" linkers/ld.lld && "
        "ln -sf \"$(command -v \"${MOLD:-mold}\")\" linkers/ld.mold");
}

SUITE(launcher, "From the end of the compile to the first result of GoogleTest's own unit tests") {
#define INPUTS "gtest-tests.o", "libgtest-debug.a", "-o"
  struct way ways[WAYS] = {
      [GRAFT] = {{text("%s-launcher", getenv("GRAFT")), "g++", INPUTS, "tests-by-graft"},
                 "./tests-by-graft"},
      [MOLD] = {{"g++", "-Blinkers", "-fuse-ld=mold", INPUTS, "tests-by-mold"}, "./tests-by-mold"},
      [LLD] = {{"g++", "-Blinkers", "-fuse-ld=lld", INPUTS, "tests-by-lld"}, "./tests-by-lld"},
  };
  static const char *const names[WAYS] = {"graft", "mold", "lld"};
  make_inputs();
  struct trial first[WAYS];
  struct trial further[WAYS];
  for (size_t i = 0; i < WAYS; i++) {
    first[i] = (struct trial){.name = names[i], .run = link_and_test, .context = &ways[i]};
    further[i] = (struct trial){.name = names[i], .run = run_first_test, .context = &ways[i]};
  }
  time_trials(first, WAYS);
  time_trials(further, WAYS);
  if (is_chosen("graft"))
    shell("grep -qa libgraft-launch tests-by-graft");

  printf("  %-24s %14s %22s\n", "", "first result", "each further process");
  for (size_t i = 0; i < WAYS; i++)
    if (is_chosen(names[i]))
      printf("  %-24s %14s %22s\n", names[i], show_seconds(first[i].seconds),
             show_seconds(further[i].seconds));
  size_t rival = first[MOLD].seconds < first[LLD].seconds ? MOLD : LLD;
  double lead = first[rival].seconds - first[GRAFT].seconds;
  double cost = further[GRAFT].seconds - further[rival].seconds;
  if (lead > 0 && cost > 0)
    printf("  a real link wins from %.0f processes on\n", floor(lead / cost) + 2);
  expect_at_least("speed against the faster of mold and lld",
                  first[rival].seconds / first[GRAFT].seconds, 3, "x");
}
