/* Whole processes: `graft run`, against a static linker and then the executable that it wrote. */
#include "harness/bench.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum {
  MOST_WORDS = 8
};

static const char script_output[] = "338350\n";

struct way {
  const char *name;
  const char *link[MOST_WORDS]; /* empty if there is no separate link */
  const char *run[MOST_WORDS];
};

static void link_and_run(void *context) {
  const struct way *way = context;
  if (way->link[0])
    run_program(way->link, "");
  run_program(way->run, script_output);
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

/* The static linkers run with no compiler driver before them, and skip what graft skips: the symbol
 * table, debug information and the build ID. */
static void make_inputs(void) {
  shell("ln -sf \"$(x86_64-linux-gnu-python3-config --configdir)\"/libpython3*-pic.a python.a");
  make_input("cpython.o", "gcc -O2 -c \"$WORKLOADS/cpython.c\" -o $OUT");
  make_input("cpython.args", "gcc -### -fno-use-linker-plugin -s -Wl,--build-id=none "
                             "cpython.o python.a -lm -lz -lexpat 2>&1 | "
                             "sed -n 's|^ [^ ]*/collect2 ||p' > $OUT");
  make_input("cpython", "ld.lld-22 @cpython.args -o $OUT");
}

SUITE(cpython, "Whole process: link and run CPython from its static library") {
  enum {
    GRAFT,
    MOLD,
    LLD,
    PRELINKED,
    WAYS
  };
  const char *mold = getenv("MOLD") ? getenv("MOLD") : "mold";
  struct way ways[WAYS] = {
      [GRAFT] = {.name = "graft",
                 .run = {getenv("GRAFT"), "run", "cpython.o", "python.a", "-lm", "-lz", "-lexpat"}},
      [MOLD] = {"mold", {mold, "@cpython.args", "-o", "by-mold"}, {"./by-mold"}},
      [LLD] = {"lld", {"ld.lld-22", "@cpython.args", "-o", "by-lld"}, {"./by-lld"}},
      [PRELINKED] = {.name = "prelinked", .run = {"./cpython"}},
  };
  make_inputs();
  shell("echo \"  $('%s' --version); $(ld.lld-22 --version)\"", mold);

  struct trial trials[WAYS];
  for (size_t i = 0; i < WAYS; i++)
    trials[i] = (struct trial){.name = ways[i].name, .run = link_and_run, .context = &ways[i]};
  time_trials(trials, WAYS);

  printf("  %-24s %14s %12s\n", "", "link and run", "peak memory");
  for (size_t i = 0; i < WAYS; i++) {
    if (!is_chosen(ways[i].name))
      continue;
    double peak =
        ways[i].link[0] ? peak_bytes(ways[i].link, i == MOLD ? "--no-fork" : NULL, "") : 0;
    peak = fmax(peak, peak_bytes(ways[i].run, NULL, script_output));
    printf("  %-24s %14s %12s\n", ways[i].name, show_seconds(trials[i].seconds), show_bytes(peak));
  }
  expect_at_least("speed against the faster of mold and lld",
                  fmin(trials[MOLD].seconds, trials[LLD].seconds) / trials[GRAFT].seconds, 2.5,
                  "x");
}
