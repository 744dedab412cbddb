/* Linking one ELF object from memory, against the other JIT linkers. */
#include "harness/links.h"

#include <math.h>

enum {
  GRAFT,
  JITLINK,
  RTDYLD,
  TCC,
  DLOPEN,
  LINKERS
};

/* Returns how many times faster than libtcc graft was. */
static double race_all_linkers(struct workload workload, const struct linker *rtdyld,
                               double llvm_target) {
  struct contestant all[LINKERS] = {
      [GRAFT] = {.linker = &graft_linker},   [JITLINK] = {.linker = &jitlink_linker},
      [RTDYLD] = {.linker = rtdyld},         [TCC] = {.linker = &tcc_linker},
      [DLOPEN] = {.linker = &dlopen_linker},
  };
  for (size_t i = 0; i < LINKERS; i++)
    all[i].workload = &workload;
  race(all, LINKERS);

  double llvm = fmin(all[JITLINK].repeated_seconds, all[RTDYLD].repeated_seconds);
  expect_at_least("speed against the faster LLVM linker", llvm / all[GRAFT].repeated_seconds,
                  llvm_target, "x");
  return all[TCC].repeated_seconds / all[GRAFT].repeated_seconds;
}

SUITE(small, "One small function that calls libc") {
  race_all_linkers(small_workload(), &reserving_rtdyld_linker, 20);
}

SUITE(sqlite, "SQLite as one object") {
  double against_tcc = race_all_linkers(sqlite_workload(), &rtdyld_linker, 15);
  expect_at_least("speed against libtcc", against_tcc, 3, "x");
}

SUITE(functions, "2,000 functions with -ffunction-sections") {
  race_all_linkers(functions_workload(2000), &rtdyld_linker, 50);
}

SUITE(scaling, "Ten times the input") {
  struct workload one = functions_workload(2000), ten = functions_workload(20000);
  struct contestant sizes[] = {
      {.linker = &graft_linker, .workload = &one, .label = "2,000 functions"},
      {.linker = &graft_linker, .workload = &ten, .label = "20,000 functions"},
  };
  race(sizes, COUNT(sizes));
  expect_at_most("time of the first link", sizes[1].first_seconds / sizes[0].first_seconds, 12,
                 "x");
  expect_at_most("time of a repeated link", sizes[1].repeated_seconds / sizes[0].repeated_seconds,
                 12, "x");
  expect_at_most("peak memory", sizes[1].peak_bytes / sizes[0].peak_bytes, 12, "x");
}
