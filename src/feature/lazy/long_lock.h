/* A recursive lock that may be held while the host's code runs. A struct lock cannot be, because
 * fork waits for every one of those. A forked child instead finds each long lock free, since the
 * thread that held it may not exist there. All zeros is a free lock. */
#ifndef GRAFT_FEATURE_LAZY_LONG_LOCK_H
#define GRAFT_FEATURE_LAZY_LONG_LOCK_H

#include "os/thread.h"

#include <stdatomic.h>

struct long_lock {
  struct thread_id owner;
  uint32_t depth;
  atomic_uint releases; /* what waiters sleep on */
};

/* Returns how many times the calling thread now holds it. */
uint32_t long_lock_take(struct long_lock *lock);
void long_lock_release(struct long_lock *lock);

#endif
