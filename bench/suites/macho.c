/* The same source as Mach-O and as ELF, from the same compiler with the same flags. */
#include "harness/links.h"

#include <dlfcn.h>

static void *load_with_host_abi(void *session, const struct workload *workload) {
  graft_error *error;
  graft_link *link = graft_link_new(session, NULL, &error);
  check(error);
  const struct file *object = &workload->object;
  graft_link_add(link, object->path, object->bytes, object->size, GRAFT_INPUT_HOST_ABI);
  graft_module *module = graft_link_finish(link, &error);
  check(error);
  return module;
}

/* `source` is a shell command that prints the program. */
static void race_formats(const struct linker *linker, const char *name, const char *language,
                         const char *source) {
  const char *flags = text("-O2 -fPIC -x %s -c - -o $OUT", language);
  struct workload elf =
      make_workload(make_input(text("%s-clang.o", name), "%s | clang-22 %s", source, flags));
  struct workload macho = elf;
  macho.object = make_input(text("%s-macho.o", name),
                            "%s | \"$SOURCE_ROOT/tests/lit/tools/cc-macho\" %s", source, flags);
  struct contestant formats[] = {
      {.linker = linker, .workload = &elf, .label = "ELF"},
      {.linker = linker, .workload = &macho, .label = "Mach-O"},
  };
  race(formats, COUNT(formats));
  expect_at_most("time of the first link against ELF",
                 formats[1].first_seconds / formats[0].first_seconds, 1.5, "x");
  expect_at_most("time of a repeated link against ELF",
                 formats[1].repeated_seconds / formats[0].repeated_seconds, 1.5, "x");
}

/* Its one import goes through the table of Darwin's libc. */
SUITE(macho_small, "One small function that calls libc, as Mach-O") {
  race_formats(&graft_linker, "small", "c", "cat \"$WORKLOADS/small.c\"");
}

/* The hard case: Mach-O's symbols must be sorted, and its unwind records have no relocations. */
SUITE(macho_c, "2,000 C functions, as Mach-O") {
  race_formats(&graft_linker, "functions", "c", "\"$WORKLOADS/generate-functions\" 2000");
}

SUITE(macho_cxx, "A C++ program that uses much of its standard library, as Mach-O") {
  struct linker linker = graft_linker;
  linker.load = load_with_host_abi;
  if (!dlopen("libstdc++.so.6", RTLD_NOW | RTLD_GLOBAL))
    fail("%s", dlerror());
  race_formats(&linker, "library", "c++", "cat \"$WORKLOADS/library.cpp\"");
}
