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

struct chain {
  graft_session *session;
  struct file end; /* the object that defines f0000000 */
  char *archives;  /* one after another; number N defines fN, which calls fN-1 */
  size_t size;     /* of each */
  int count;
};

static void renumber(char *bytes, size_t size, const char *placeholder, int number) {
  char digits[16];
  snprintf(digits, sizeof digits, "%0*d", DIGITS, number);
  for (char *found; (found = memmem(bytes, size, placeholder, DIGITS));)
    memcpy(found, digits, DIGITS);
}

static void link_chain(void *context) {
  const struct chain *chain = context;
  graft_error *error;
  graft_link *link = graft_link_new(chain->session, NULL, &error);
  check(error);
  char last[16];
  snprintf(last, sizeof last, "f%0*d", DIGITS, chain->count);
  graft_link_add_root(link, last);
  graft_link_add(link, chain->end.path, chain->end.bytes, chain->end.size, 0);
  for (int i = 0; i < chain->count; i++)
    graft_link_add(link, "chain.a", chain->archives + (size_t)i * chain->size, chain->size, 0);
  graft_module *module = graft_link_finish(link, &error);
  check(error);
  graft_unload(module, &error);
  check(error);
}

/* Each archive is needed only by a later one, so the search must go back for every one of them. */
SUITE(archives, "32,000 archives of one member against 4,000") {
  struct file pattern = make_input(
      "pattern.a", "echo 'int fBBBBBBB(void); int fAAAAAAA(void) { return fBBBBBBB(); }' | "
                   "gcc -O1 -x c -c - -o pattern.o && rm -f $OUT && ar rcs $OUT pattern.o");
  graft_error *error;
  struct chain few = {
      graft_session_new(NULL, &error),
      make_input("chain-end.o", "echo 'int f0000000(void) { return 0; }' | gcc -x c -c - -o $OUT"),
      malloc(MANY * pattern.size), pattern.size, FEW};
  check(error);
  if (!few.archives)
    fail("out of memory");
  for (int i = 0; i < MANY; i++) {
    char *archive = memcpy(few.archives + (size_t)i * few.size, pattern.bytes, few.size);
    renumber(archive, few.size, "AAAAAAA", i + 1);
    renumber(archive, few.size, "BBBBBBB", i);
  }
  struct chain many = few;
  many.count = MANY;
  struct trial trials[] = {{"4,000", link_chain, .context = &few},
                           {"32,000", link_chain, .context = &many}};
  time_trials(trials, COUNT(trials));
  for (size_t i = 0; i < COUNT(trials); i++)
    printf("  %-24s %14s\n", trials[i].name, show_seconds(trials[i].seconds));
  expect_at_most("time of 32,000 against 4,000", trials[1].seconds / trials[0].seconds, 10, "x");
  free(few.archives);
}
