/* Times the phases of a link, if a host has asked for that. */
#ifndef GRAFT_LINK_STOPWATCH_H
#define GRAFT_LINK_STOPWATCH_H

#include "link/link.h"

struct stopwatch {
  graft_link_stats stats;
  graft_link_stats *hosts_stats;
  uint64_t lap_start;
};

void stopwatch_start(struct stopwatch *stopwatch);

/* Adds the time since the last lap to *phase_ns. Returns true. */
bool stopwatch_lap(struct stopwatch *stopwatch, uint64_t *phase_ns);

/* Hands the times, and the counts that lowering kept, to the host. */
void stopwatch_report(const struct link *link);

/* The result of `step`, whose time goes to `phase`, a field of graft_link_stats. */
#define TIMED(link, phase, step)                                                                   \
  (LIKELY(step) && (LIKELY(!(link)->stopwatch) ||                                                  \
                    stopwatch_lap((link)->stopwatch, &(link)->stopwatch->stats.phase)))

#endif
