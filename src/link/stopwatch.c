#include "link/stopwatch.h"

#include "base/options.h"

#include <time.h>

void stopwatch_start(struct stopwatch *stopwatch) {
  struct timespec now = {0};
  clock_gettime(CLOCK_MONOTONIC, &now);
  stopwatch->lap_start = (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

bool stopwatch_lap(struct stopwatch *stopwatch, uint64_t *phase_ns) {
  uint64_t start = stopwatch->lap_start;
  stopwatch_start(stopwatch);
  *phase_ns += stopwatch->lap_start - start;
  return true;
}

void stopwatch_report(const struct link *link) {
  graft_link_stats stats = link->stopwatch->stats;
  stats.got_slots = link->lowering.got_slots;
  stats.stubs = link->lowering.stubs;
  stats.relaxed_loads = link->lowering.relaxed_loads;
  stats.bypassed_stubs = link->lowering.bypassed_stubs;
  options_write(link->stopwatch->hosts_stats, &stats, sizeof stats);
}
