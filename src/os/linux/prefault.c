#include "base/prefault.h"

#include "base/heap.h"
#include "os/pages.h"

#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

struct follower {
  struct growing_range *ranges;
  size_t count;
  void (*step)(void *context);
  void *context;
  atomic_bool has_begun, is_over;
};

/* Faults in the range up to the next huge page, if any of that is wanted. */
static bool advance(struct growing_range *range) {
  if (range->done >= min_u64(range->wanted, range->size))
    return false;
  uintptr_t start = (uintptr_t)range->start;
  size_t end = min_u64(align_up(start + range->done + 1, HUGE_PAGE_BYTES) - start, range->size);
  pages_advise(range->start + range->done, end - range->done, PAGES_POPULATE);
  range->done = end;
  return true;
}

/* The helper polls, which spares the busy thread a system call to wake it. It may be unknown to the
 * C library, and so must not call nanosleep, which is a cancellation point. */
static void sleep_briefly(void) {
  syscall(SYS_nanosleep, &(struct timespec){.tv_nsec = 200000}, NULL);
}

static void follow(void *context, struct portion portion) {
  enum {
    MOST_SLEEPS_BEFORE_STEP = 8
  };
  struct follower *follower = context;
  (void)portion;
  /* A host's pool may wait for each task as it is submitted, and the step then begins after it. */
  for (int i = 0; i < MOST_SLEEPS_BEFORE_STEP && !follower->has_begun; i++)
    sleep_briefly();
  while (follower->has_begun && !follower->is_over) {
    size_t i = 0;
    while (i < follower->count && !advance(&follower->ranges[i]))
      i++;
    if (i == follower->count)
      sleep_briefly();
  }
}

static void lead(void *context) {
  struct follower *follower = context;
  follower->has_begun = true;
  follower->step(follower->context);
  follower->is_over = true;
}

void prefault_during(const struct workers *workers, struct growing_range *ranges, size_t count,
                     void (*step)(void *context), void *context) {
  /* A helper may share this thread's errno, which each failed call would overwrite. */
  if (pages_can_populate())
    parallel_beside(workers, follow, lead,
                    &(struct follower){ranges, count, step, context, false, false});
  else
    step(context);
}
