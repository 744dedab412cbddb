/* macOS's clocks and waits. struct timespec and struct tm are the same as here. */
#include "feature/darwin_abi/shims.h"

#include <sys/select.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

enum {
  NANOSECONDS_PER_SECOND = 1000000000
};

static const struct darwin_constant clocks[] = {
    {0, CLOCK_REALTIME},
    {4, CLOCK_MONOTONIC_RAW},
    {5, CLOCK_MONOTONIC_RAW},
    {6, CLOCK_MONOTONIC},
    {8, CLOCK_MONOTONIC_RAW},
    {9, CLOCK_MONOTONIC_RAW},
    {12, CLOCK_PROCESS_CPUTIME_ID},
    {16, CLOCK_THREAD_CPUTIME_ID},
};

static long darwin_clock_gettime(int clock, struct timespec *time) {
  if (!darwin_find_constant(DARWIN_TABLE(clocks), clock, &clock))
    return darwin_fail(EINVAL);
  return darwin_result(clock_gettime(clock, time));
}

static long darwin_clock_getres(int clock, struct timespec *resolution) {
  if (!darwin_find_constant(DARWIN_TABLE(clocks), clock, &clock))
    return darwin_fail(EINVAL);
  return darwin_result(clock_getres(clock, resolution));
}

static uint64_t darwin_clock_gettime_nsec_np(int clock) {
  struct timespec now = {0};
  darwin_clock_gettime(clock, &now);
  return (uint64_t)now.tv_sec * NANOSECONDS_PER_SECOND + (uint64_t)now.tv_nsec;
}

static uint64_t darwin_mach_absolute_time(void) {
  enum {
    DARWIN_CLOCK_UPTIME_RAW = 8
  };
  return darwin_clock_gettime_nsec_np(DARWIN_CLOCK_UPTIME_RAW);
}

static int darwin_mach_timebase_info(uint32_t ticks_to_nanoseconds[2]) {
  ticks_to_nanoseconds[0] = ticks_to_nanoseconds[1] = 1;
  return 0;
}

/* This system's microseconds also fill the padding: that is harmless to write, but not to read. */
struct darwin_timeval {
  int64_t seconds;
  int32_t microseconds;
};

static struct timeval host_timeval(const struct darwin_timeval *time) {
  return (struct timeval){time->seconds, time->microseconds};
}

static long darwin_select(int count, fd_set *readable, fd_set *writable, fd_set *failed,
                          const struct darwin_timeval *timeout) {
  struct timeval left = timeout ? host_timeval(timeout) : (struct timeval){0};
  return darwin_result(select(count, readable, writable, failed, timeout ? &left : NULL));
}

static long darwin_utimes(const char *path, const struct darwin_timeval times[2]) {
  if (!times)
    return darwin_result(utimes(path, NULL));
  struct timeval host[2] = {host_timeval(&times[0]), host_timeval(&times[1])};
  return darwin_result(utimes(path, host));
}

const struct darwin_shim darwin_time_shims[] = {
    DARWIN_SHIM(clock_gettime),
    DARWIN_SHIM(clock_getres),
    DARWIN_SHIM(clock_gettime_nsec_np),
    DARWIN_SHIM(mach_absolute_time),
    DARWIN_SHIM(mach_timebase_info),
    DARWIN_SHIM(select),
    DARWIN_SHIM(utimes),
    {0},
};
