#include "os/clock.h"

#include "os/cancellation.h"

#include <time.h>

enum {
  NANOSECONDS_PER_SECOND = 1000000000
};

uint64_t clock_nanoseconds(void) {
  struct timespec now = {0};
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (uint64_t)now.tv_sec * NANOSECONDS_PER_SECOND + (uint64_t)now.tv_nsec;
}

void clock_sleep(uint32_t nanoseconds) {
  struct timespec pause = {nanoseconds / NANOSECONDS_PER_SECOND,
                           nanoseconds % NANOSECONDS_PER_SECOND};
  int cancellation = cancellation_disable();
  nanosleep(&pause, NULL);
  cancellation_restore(cancellation);
}
