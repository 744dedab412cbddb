#include "harness/bench.h"

#include <math.h>
#include <stdlib.h>
#include <time.h>

/* A turn is long enough to warm the caches that the other trials have emptied. */
static const double turn_seconds = 0.03;

enum {
  FEWEST_RUNS_IN_A_TURN = 3,
  MOST_RUNS_IN_A_TURN = 8192,
};

double seconds_now(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

static int compare_doubles(const void *left, const void *right) {
  double a = *(const double *)left, b = *(const double *)right;
  return (a > b) - (a < b);
}

double median(double *values, size_t count) {
  qsort(values, count, sizeof *values, compare_doubles);
  return (values[(count - 1) / 2] + values[count / 2]) / 2;
}

static double take_turn(const struct trial *trial) {
  static double times[MOST_RUNS_IN_A_TURN];
  size_t runs = 0;
  double end = seconds_now() + turn_seconds;
  while (runs < FEWEST_RUNS_IN_A_TURN || (seconds_now() < end && runs < MOST_RUNS_IN_A_TURN)) {
    if (trial->prepare)
      trial->prepare(trial->context);
    double start = seconds_now();
    trial->run(trial->context);
    times[runs++] = seconds_now() - start;
  }
  return median(times, runs);
}

void time_trials(struct trial *trials, size_t count) {
  size_t rounds = settings.rounds;
  double *turns = calloc(count * rounds, sizeof *turns);
  if (!turns)
    fail("out of memory");
  for (size_t round = 0; round < rounds; round++)
    for (size_t i = 0; i < count; i++)
      if (is_chosen(trials[i].name))
        turns[i * rounds + round] = take_turn(&trials[i]);
  for (size_t i = 0; i < count; i++)
    trials[i].seconds = is_chosen(trials[i].name) ? median(&turns[i * rounds], rounds) : NAN;
  free(turns);
}
