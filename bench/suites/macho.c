/* The same source as Mach-O and as ELF, from one compiler. A Mach-O object is always cut into
 * functions, so its ELF twin has -ffunction-sections. */
#include "harness/links.h"

/* `source` is a shell command that prints C. */
static void race_formats(const char *name, const char *source) {
  struct workload elf = make_workload(make_input(
      text("%s-clang.o", name),
      "%s | clang-22 -O2 -fPIC -fno-semantic-interposition -ffunction-sections -x c -c - -o $OUT",
      source));
  /* With glibc's headers, but linked under the default ABI, which does the most work. */
  struct workload macho = elf;
  macho.object =
      make_input(text("%s-macho.o", name),
                 "%s | \"$SOURCE_ROOT/tests/lit/tools/cc-macho\" -O2 -x c -c - -o $OUT", source);
  struct contestant formats[] = {
      {.linker = &graft_linker, .workload = &elf, .label = "ELF"},
      {.linker = &graft_linker, .workload = &macho, .label = "Mach-O"},
  };
  race(formats, COUNT(formats));
  expect_at_most("time of a repeated link against ELF",
                 formats[1].repeated_seconds / formats[0].repeated_seconds, 1.5, "x");
  expect_at_most("time of the first link against ELF",
                 formats[1].first_seconds / formats[0].first_seconds, 1.5, "x");
}

SUITE(macho_small, "One small function that calls libc, as Mach-O") {
  race_formats("small", "cat \"$WORKLOADS/small.c\"");
}

SUITE(macho_functions, "2,000 functions, as Mach-O") {
  race_formats("functions", "\"$WORKLOADS/generate-functions\" 2000");
}
