#include "harness/links.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum {
  MOST_CONTESTANTS = 16,
  FRESH_PROCESSES = 5,
};

static struct link_runner open_runner(const struct contestant *contestant) {
  return (struct link_runner){contestant->linker, contestant->workload, contestant->linker->open()};
}

static void prepare(void *context) {
  const struct link_runner *runner = context;
  if (runner->linker->prepare)
    runner->linker->prepare(runner->session);
}

static void cycle(const struct link_runner *runner, const char *symbol, long expected) {
  const struct linker *linker = runner->linker;
  void *module = linker->load(runner->session, runner->workload);
  entry_function function = (entry_function)linker->lookup(runner->session, module, symbol);
  if (!function)
    fail("%s did not find '%s'", linker->name, symbol);
  long result = function();
  if (result != expected)
    fail("under %s, '%s' returned %ld, not %ld", linker->name, symbol, result, expected);
  linker->unload(runner->session, module);
}

void run_cycle(void *context) {
  const struct link_runner *runner = context;
  cycle(runner, "entry", runner->workload->entry_result);
}

/* RuntimeDyld is excused: SQLite, as it links it, crashes on a query. Its time counts all the same.
 */
static void verify(struct link_runner *runner) {
  if (!runner->workload->has_verify || runner->linker == &rtdyld_linker)
    return;
  prepare(runner);
  cycle(runner, "verify", runner->workload->verify_result);
}

struct first_link {
  double open_seconds, first_seconds, peak_bytes;
};

static void measure_first_link(void *result, const void *contestant) {
  double resident = process_memory("VmRSS");
  double start = seconds_now();
  struct link_runner runner = open_runner(contestant);
  prepare(&runner);
  double opened = seconds_now();
  run_cycle(&runner);
  double finished = seconds_now();
  *(struct first_link *)result =
      (struct first_link){opened - start, finished - opened, process_memory("VmHWM") - resident};
}

static void measure_first_links(struct contestant *contestants, size_t count) {
  struct {
    double open[FRESH_PROCESSES], first[FRESH_PROCESSES], peak[FRESH_PROCESSES];
  } samples[MOST_CONTESTANTS];
  for (size_t process = 0; process < FRESH_PROCESSES; process++) {
    for (size_t i = 0; i < count; i++) {
      struct first_link result = {NAN, NAN, NAN};
      if (!settings.only)
        in_child(measure_first_link, &contestants[i], &result, sizeof result);
      samples[i].open[process] = result.open_seconds;
      samples[i].first[process] = result.first_seconds;
      samples[i].peak[process] = result.peak_bytes;
    }
  }
  for (size_t i = 0; i < count; i++) {
    contestants[i].open_seconds = median(samples[i].open, FRESH_PROCESSES);
    contestants[i].first_seconds = median(samples[i].first, FRESH_PROCESSES);
    contestants[i].peak_bytes = median(samples[i].peak, FRESH_PROCESSES);
  }
}

static void measure_repeated_links(void *result, const void *count_pointer) {
  struct contestant *contestants = result;
  size_t count = *(const size_t *)count_pointer;
  struct link_runner runners[MOST_CONTESTANTS];
  struct trial trials[MOST_CONTESTANTS];
  for (size_t i = 0; i < count; i++) {
    trials[i] = (struct trial){contestants[i].linker->name, run_cycle, prepare, &runners[i], 0};
    if (!is_chosen(trials[i].name))
      continue;
    runners[i] = open_runner(&contestants[i]);
    verify(&runners[i]);
  }
  time_trials(trials, count);
  for (size_t i = 0; i < count; i++)
    contestants[i].repeated_seconds = trials[i].seconds;
}

static void print_row(const char *label, const char *open, const char *first, const char *repeated,
                      const char *peak) {
  printf("  %-24s %11s %11s %14s %12s\n", label, open, first, repeated, peak);
}

/* This process links nothing itself, so that each first link really is the first. */
void race(struct contestant *contestants, size_t count) {
  if (count > MOST_CONTESTANTS)
    fail("too many contestants");
  measure_first_links(contestants, count);
  in_child(measure_repeated_links, &count, contestants, count * sizeof *contestants);

  print_row("", "session", "first link", "repeated link", "peak memory");
  for (const struct contestant *each = contestants; each < contestants + count; each++)
    if (is_chosen(each->linker->name))
      print_row(each->label ? each->label : each->linker->name, show_seconds(each->open_seconds),
                show_seconds(each->first_seconds), show_seconds(each->repeated_seconds),
                show_bytes(each->peak_bytes));
}
