/* Faulting memory in on a helper thread, just ahead of the thread that fills it.
 *
 * The kernel clears each page at its first touch, and a virtual machine may first have to get it
 * back from its host. That is a large part of a serial step, during which other threads are idle.
 */
#ifndef GRAFT_BASE_PREFAULT_H
#define GRAFT_BASE_PREFAULT_H

#include "base/parallel.h"

/* Memory that is filled from its start. */
struct growing_range {
  uint8_t *start;
  size_t size;
  atomic_size_t wanted; /* the helper faults in this much, as far as it has time to */
  size_t done;          /* how far it came */
};

/* Defined in os/. Calls step(context) on this thread, while a helper follows the ranges. The
 * earlier ranges come first. The helper has ended when this returns. */
void prefault_during(const struct workers *workers, struct growing_range *ranges, size_t count,
                     void (*step)(void *context), void *context);

#endif
