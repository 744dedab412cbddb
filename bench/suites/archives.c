/* The archive search, with more archives than any real link has. */
#include "harness/bench.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
  FEW = 4000,
  MANY = 32000,
  DIGITS = 7
};

static void renumber(char *bytes, size_t size, const char *placeholder, int number) {
  char digits[16];
  snprintf(digits, sizeof digits, "%0*d", DIGITS, number);
  for (char *found; (found = memmem(bytes, size, placeholder, DIGITS));)
    memcpy(found, digits, DIGITS);
}

/* Archive N defines fN, which calls fN-1. The files FEW.inputs and MANY.inputs list them. */
static void write_archives(void) {
  struct file pattern = make_input(
      "pattern.a", "echo 'int fBBBBBBB(void); int fAAAAAAA(void) { return fBBBBBBB(); }' | "
                   "gcc -O1 -x c -c - -o pattern.o && rm -f $OUT && ar rcs $OUT pattern.o");
  make_input("chain-end.o", "echo 'int f0000000(void) { return 0; }' | gcc -x c -c - -o $OUT");
  shell("mkdir -p chain; for count in %d %d; do seq -f chain/%%g.a $count > $count.inputs; done",
        FEW, MANY);
  char *archive = malloc(pattern.size);
  for (int i = 1; i <= MANY; i++) {
    FILE *stream = fopen(text("chain/%d.a", i), "wb");
    if (!archive || !stream)
      fail("cannot write the archives");
    memcpy(archive, pattern.bytes, pattern.size);
    renumber(archive, pattern.size, "AAAAAAA", i);
    renumber(archive, pattern.size, "BBBBBBB", i - 1);
    if (fwrite(archive, pattern.size, 1, stream) != 1 || fclose(stream) != 0)
      fail("cannot write the archives");
  }
  free(archive);
}

static void link_chain(void *context) {
  int count = *(const int *)context;
  run_program((const char *[]){getenv("GRAFT"), "link", "-u", text("f%0*d", DIGITS, count),
                               "chain-end.o", text("@%d.inputs", count), NULL},
              "");
}

/* Each archive is needed only by a later one, so the search must go back for every one of them. */
SUITE(archives, "Whole process: link 32,000 archives of one member, against 4,000") {
  write_archives();
  struct trial trials[] = {{"4,000", link_chain, .context = &(int){FEW}},
                           {"32,000", link_chain, .context = &(int){MANY}}};
  time_trials(trials, COUNT(trials));
  for (size_t i = 0; i < COUNT(trials); i++)
    printf("  %-24s %14s\n", trials[i].name, show_seconds(trials[i].seconds));
  expect_at_most("time of 32,000 against 4,000", trials[1].seconds / trials[0].seconds, 10, "x");
  shell("rm -r chain");
}
