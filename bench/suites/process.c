/* Whole processes: `graft run`, against a static linker and then the executable that it wrote. */
#include "harness/bench.h"

#include <math.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

enum {
  MOST_WORDS = 10,
  MOST_WAYS = 4
};

struct way {
  const char *name;
  const char *link[MOST_WORDS]; /* empty if there is no separate link */
  const char *run[MOST_WORDS];
  const char *output; /* what the program prints */
  double seconds, peak_bytes;
};

static void link_and_run(void *context) {
  const struct way *way = context;
  if (way->link[0])
    run_program(way->link, "");
  run_program(way->run, way->output);
}

/* GNU time measures this, because a child of ours would start from our own resident set. */
static double peak_bytes(const char *const *command, const char *extra, const char *expected) {
  const char *timed[2 * MOST_WORDS] = {"/usr/bin/time", "--format=%M", "--output=peak"};
  size_t count = 3;
  while (*command)
    timed[count++] = *command++;
  timed[count] = extra;
  run_program(timed, expected);
  return 1024 * strtod(read_file("peak").bytes, NULL);
}

static const char *mold(void) {
  return getenv("MOLD") ? getenv("MOLD") : "mold";
}

static void race_ways(struct way *ways, size_t count, const char *output) {
  struct trial trials[MOST_WAYS];
  for (size_t i = 0; i < count; i++) {
    ways[i].output = output;
    trials[i] = (struct trial){.name = ways[i].name, .run = link_and_run, .context = &ways[i]};
  }
  time_trials(trials, count);

  printf("  %-24s %14s %12s\n", "", "link and run", "peak memory");
  for (size_t i = 0; i < count; i++) {
    struct way *way = &ways[i];
    way->seconds = trials[i].seconds;
    way->peak_bytes = NAN;
    if (!is_chosen(way->name))
      continue;
    if (way->link[0])
      way->peak_bytes = peak_bytes(way->link, way->link[0] == mold() ? "--no-fork" : NULL, "");
    way->peak_bytes = fmax(way->peak_bytes, peak_bytes(way->run, NULL, output));
    printf("  %-24s %14s %12s\n", way->name, show_seconds(way->seconds),
           show_bytes(way->peak_bytes));
  }
}

/* The static linkers run with no compiler driver before them, and skip what graft skips: the symbol
 * table, debug information and the build ID. */
static void make_linker_arguments(const char *name, const char *driver, const char *inputs) {
  make_input(name,
             "%s -### -fno-use-linker-plugin -s -Wl,--build-id=none %s 2>&1 | "
             "sed -n 's|^ [^ ]*/collect2 ||p' > $OUT",
             driver, inputs);
}

SUITE(cpython, "Whole process: link and run CPython from its static library") {
  enum {
    GRAFT,
    MOLD,
    LLD,
    PRELINKED,
    WAYS
  };
  struct way ways[WAYS] = {
      [GRAFT] = {.name = "graft",
                 .run = {getenv("GRAFT"), "run", "cpython.o", "python.a", "-lm", "-lz", "-lexpat"}},
      [MOLD] = {"mold", {mold(), "@cpython.args", "-o", "by-mold"}, .run = {"./by-mold"}},
      [LLD] = {"lld", {"ld.lld-22", "@cpython.args", "-o", "by-lld"}, .run = {"./by-lld"}},
      [PRELINKED] = {.name = "prelinked", .run = {"./cpython"}},
  };
  shell("ln -sf \"$(x86_64-linux-gnu-python3-config --configdir)\"/libpython3*-pic.a python.a");
  make_input("cpython.o", "gcc -O2 -c \"$WORKLOADS/cpython.c\" -o $OUT");
  make_linker_arguments("cpython.args", "gcc", "cpython.o python.a -lm -lz -lexpat");
  make_input("cpython", "ld.lld-22 @cpython.args -o $OUT");
  shell("echo \"  $('%s' --version); $(ld.lld-22 --version)\"", mold());
  race_ways(ways, WAYS, "338350\n");
  expect_at_least("speed against the faster of mold and lld",
                  fmin(ways[MOLD].seconds, ways[LLD].seconds) / ways[GRAFT].seconds, 2.5, "x");
}

/* ---- clang ---- */

static const char clang_output[] = "int answer = 42;\n";

/* The first two ways are graft with its default threads, and with one. */
static void prepare_clang(struct way *ways) {
  const char *graft = getenv("GRAFT");
  ways[0] = (struct way){.name = "graft",
                         .run = {graft, "run", "@clang.inputs", "--", "-ast-print", "answer.c"}};
  ways[1] = (struct way){
      .name = "graft, one thread",
      .run = {graft, "run", "--threads=1", "@clang.inputs", "--", "-ast-print", "answer.c"}};
  make_input(
      "clang-tool.o",
      "clang++-22 -O1 $(llvm-config-22 --cxxflags) -c \"$WORKLOADS/clang-tool.cpp\" -o $OUT");
  make_input("clang.inputs", "{ echo clang-tool.o; \"$WORKLOADS/list-clang-archives\"; "
                             "echo -lz3 -lz -lzstd -lxml2 -lm; } > $OUT");
  make_input("answer.c", "echo 'int answer = 42;' > $OUT");
}

static int usable_cores(void) {
  cpu_set_t set;
  return sched_getaffinity(0, sizeof set, &set) == 0 ? CPU_COUNT(&set) : 1;
}

SUITE(clang, "Whole process: link and run a tool that holds all of clang") {
  struct way ways[] = {[2] = {"mold",
                              {mold(), "@clang.args", "-o", "clang-by-mold"},
                              .run = {"./clang-by-mold", "-ast-print", "answer.c"}}};
  prepare_clang(ways);
  make_linker_arguments("clang.args", "g++", "$(cat clang.inputs)");
  shell("echo \"  $('%s' --version)\"", mold());
  race_ways(ways, COUNT(ways), clang_output);
  expect_at_least("speed against mold", ways[2].seconds / ways[0].seconds, 2.5, "x");
  expect_at_most("peak memory against mold", ways[0].peak_bytes / ways[2].peak_bytes, 1, "x");
  /* Amdahl's law, solved for the part of one thread's time that more threads do not shorten. */
  double cores = usable_cores();
  if (cores > 1 && !settings.only)
    printf("  %-50s %9.0f%%\n", "serial fraction, with the tool's own run",
           100 * (ways[0].seconds / ways[1].seconds * cores - 1) / (cores - 1));
}

static void keep_a_core_busy(void) {
  if (fork() != 0)
    return;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  for (volatile unsigned long turns = 0;; turns++) {
  }
}

SUITE(clang_busy, "The same, while other processes keep all cores but one busy") {
  struct way ways[2];
  prepare_clang(ways);
  for (int i = 1; i < usable_cores(); i++)
    keep_a_core_busy();
  race_ways(ways, COUNT(ways), clang_output);
  expect_at_most("time against one thread", ways[0].seconds / ways[1].seconds, 1.05, "x");
}
