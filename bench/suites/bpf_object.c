/* Whole processes: `graft link -r`, against `bpftool gen object`. */
#include "harness/bench.h"

#include <stdio.h>
#include <stdlib.h>

enum {
  OBJECTS = 50,
  MOST_OBJECTS = 4 * OBJECTS,
  LEADING_WORDS = 5,
};

struct command_line {
  const char *words[LEADING_WORDS + MOST_OBJECTS + 1];
};

static void run_command(void *context) {
  run_program(((const struct command_line *)context)->words, "");
}

static void add_objects(struct command_line *line, int count) {
  const char **word = line->words;
  while (*word)
    word++;
  for (int i = 0; i < count; i++)
    word[i] = text("tracer%d.o", i);
}

static double btf_size(const char *object) {
  shell("llvm-objcopy-22 --dump-section .BTF=section %s /dev/null", object);
  return (double)read_file("section").size;
}

SUITE(bpf_object, "Whole process: merge 50 BPF objects that include vmlinux.h") {
  shell("ln -sfn \"$(\"$SOURCE_ROOT/scripts/fetch-bpf\" headers)\" kernel-headers && "
        "ln -sf \"$(\"$SOURCE_ROOT/scripts/fetch-bpf\" bpftool)\" bpftool");
  for (int i = 0; i < MOST_OBJECTS; i++)
    make_input(text("tracer%d.o", i),
               "\"$WORKLOADS/bpf/generate-tracer\" %d | clang-22 -target bpf -O2 -g "
               "-Wno-missing-declarations -Ikernel-headers -c -x c - -o $OUT",
               i);
  struct command_line graft = {{getenv("GRAFT"), "link", "-r", "-o", "by-graft.o"}};
  struct command_line larger = {{getenv("GRAFT"), "link", "-r", "-o", "larger.o"}};
  /* Debian 12's own is linked directly, and starts sooner than the newer one through its script. */
  struct command_line newer = {{"./bpftool", "gen", "object", "by-newer.o"}};
  struct command_line own = {{"/usr/sbin/bpftool", "gen", "object", "by-own.o"}};
  add_objects(&graft, OBJECTS);
  add_objects(&larger, MOST_OBJECTS);
  add_objects(&newer, OBJECTS);
  add_objects(&own, OBJECTS);
  struct trial trials[] = {
      {"graft", run_command, .context = &graft},
      {"bpftool, Debian testing's", run_command, .context = &newer},
      {"bpftool, this system's", run_command, .context = &own},
      {"graft, 200 objects", run_command, .context = &larger},
  };
  time_trials(trials, COUNT(trials));
  for (size_t i = 0; i < COUNT(trials); i++)
    printf("  %-28s %10s\n", trials[i].name, show_seconds(trials[i].seconds));
  if (settings.only)
    return;
  double ours = btf_size("by-graft.o"), theirs = btf_size("by-newer.o");
  double peer = trials[1].seconds < trials[2].seconds ? trials[1].seconds : trials[2].seconds;
  printf("  BTF: %s, against bpftool's %s\n", show_bytes(ours), show_bytes(theirs));
  expect_at_least("speed against the faster bpftool", peer / trials[0].seconds, 3, "x");
  expect_at_most("size of BTF against bpftool's", ours / theirs, 1.05, "x");
  expect_at_most("time for four times the objects", trials[3].seconds / trials[0].seconds, 4.4,
                 "x");
}
