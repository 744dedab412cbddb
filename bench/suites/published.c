/* A session that publishes for months must never stall a link while a table grows. */
#include "harness/bench.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum {
  NAMES = 1000000,
  PROCESSES = 3,
};

/* This leaves out the time in which another process had the core. */
static double thread_seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static void publish_all(void *result, const void *context) {
  const struct file *object = context;
  float *seconds = result;
  char *digits = memmem(object->bytes, object->size, "AAAAAA", 6), number[16];
  graft_error *error;
  graft_session *session = graft_session_new(NULL, &error);
  check(error);
  graft_link_options options = {.size = sizeof options, .flags = GRAFT_LINK_PUBLISH};
  for (int i = 0; i < NAMES; i++) {
    snprintf(number, sizeof number, "%06d", i);
    memcpy(digits, number, 6);
    double start = thread_seconds();
    graft_link *link = graft_link_new(session, &options, &error);
    graft_link_add(link, object->path, object->bytes, object->size, 0);
    graft_link_finish(link, &error);
    seconds[i] = (float)(thread_seconds() - start);
    check(error);
  }
}

/* A stall of graft's making comes at the same link in every process, and an interrupt does not. */
SUITE(published, "The slowest small link on the way to 1,000,000 published names") {
  struct file object = make_input(
      "numbered.o", "gcc -O2 -fPIC -Dentry=entry_AAAAAA -c \"$WORKLOADS/small.c\" -o $OUT");
  static float seconds[NAMES], least[NAMES];
  for (int process = 0; process < PROCESSES; process++) {
    in_child(publish_all, &object, seconds, sizeof seconds);
    double slowest = 0;
    for (int i = 0; i < NAMES; i++) {
      least[i] = process ? fminf(least[i], seconds[i]) : seconds[i];
      slowest = fmax(slowest, seconds[i]);
    }
    printf("  the slowest in process %d took %s\n", process + 1, show_seconds(slowest));
  }
  int worst = 0;
  for (int i = 0; i < NAMES; i++)
    worst = least[i] > least[worst] ? i : worst;
  expect_at_most(text("link %d, at its best of %d", worst + 1, PROCESSES), least[worst] * 1e3, 1,
                 " ms");
}
