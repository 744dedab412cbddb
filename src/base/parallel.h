/* Loops whose turns are shared between threads.
 *
 * The body of such a loop must not allocate, take a lock or set an error: <graft/threads.h>
 * promises that to the host's pool. So it leaves whatever is unusual to the calling thread, which
 * deals with those cases afterwards and in order. That also keeps a link's result, and its error,
 * independent of the threads. */
#ifndef GRAFT_BASE_PARALLEL_H
#define GRAFT_BASE_PARALLEL_H

#include "base/bytes.h"

#include <graft/threads.h>
#include <stdatomic.h>

enum {
  MOST_THREADS = 64,
  LIGHT_ITEMS_PER_PORTION = 8192, /* for items that take some nanoseconds each */
};

/* The threads that a link may use. Where a pointer to this is NULL, there is only the caller's. */
struct workers {
  unsigned threads;    /* from 2 to MOST_THREADS */
  graft_submit submit; /* NULL for graft's own threads */
  void *context;
};

/* The items from `first` up to `end`, which are the portion with that number. */
struct portion {
  uint32_t number, first, end;
};

typedef void portion_work(void *context, struct portion portion);

static inline uint32_t portion_count(uint32_t count, uint32_t step) {
  return count / step + (count % step != 0);
}

/* Defined in os/. */
void parallel_run(const struct workers *workers, uint32_t count, uint32_t step, portion_work *work,
                  void *context);

/* Defined in os/. Calls `own` on this thread, and offers `work` to one helper, which may not come.
 * Returns when both have ended. */
void parallel_beside(const struct workers *workers, portion_work *work, void (*own)(void *context),
                     void *context);

/* Cuts `count` items into portions of `step`, and calls `work` for each, on any of the threads.
 * Returns when all are done. */
static inline void parallel_for(const struct workers *workers, uint32_t count, uint32_t step,
                                portion_work *work, void *context) {
  if (UNLIKELY(count > step))
    parallel_run(workers, count, step, work, context);
  else if (LIKELY(count))
    work(context, (struct portion){0, 0, count});
}

/* Memory that the bodies of a loop share out among themselves. */
struct shared_buffer {
  uint8_t *bytes;
  size_t size;
  atomic_size_t used;
};

/* NULL once the buffer has run out. Which thread meets that is a matter of chance, so the link must
 * come out the same without the memory. */
static inline void *shared_buffer_take(struct shared_buffer *buffer, size_t size) {
  size_t start = atomic_fetch_add(&buffer->used, align_up(size, sizeof(uint64_t)));
  return range_fits(start, size, buffer->size) ? buffer->bytes + start : NULL;
}

#endif
