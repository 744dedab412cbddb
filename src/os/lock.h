/* Locks that survive fork: the forking thread takes them all, so the child never finds
 * what they guard half changed. Take them in the order in which they were made, and hold them
 * briefly: never across a call to the dynamic loader or to the host's code (its allocator
 * excepted). */
#ifndef GRAFT_OS_LOCK_H
#define GRAFT_OS_LOCK_H

#include "base/bytes.h"
#include "base/list.h"

#include <graft/graft.h>
#include <pthread.h>

struct lock;

enum fork_moment {
  FORK_ABOUT_TO_HAPPEN,
  FORK_IN_CHILD,
};

/* Called with every lock held. It may only make system calls. */
typedef void fork_watcher(struct lock *lock, enum fork_moment moment);

struct lock {
  pthread_mutex_t mutex;
  struct list all;
  fork_watcher *watcher; /* may be NULL */
  bool is_elided;        /* it is held without its mutex, by the only thread */
};

bool lock_init(struct lock *lock, graft_error **error);
bool lock_init_watching_forks(struct lock *lock, fork_watcher *watcher, graft_error **error);
void lock_destroy(struct lock *lock);

/* A lock that the whole process shares needs no lock_init. Pass it through lock_enlist, with no
 * lock held and after a session has been made, wherever it could be taken for the first time. */
#define LOCK_INITIALIZER {.mutex = PTHREAD_MUTEX_INITIALIZER}
struct lock *lock_enlist(struct lock *lock);

/* glibc 2.32 and later set this while the process has one thread. A small link takes seven locks,
 * so leaving their mutexes alone then saves it a fortieth of its instructions. */
extern char __libc_single_threaded __attribute__((weak));

static inline bool lock_try(struct lock *lock) {
  if (LIKELY(&__libc_single_threaded && __libc_single_threaded))
    return lock->is_elided = true;
  return pthread_mutex_trylock(&lock->mutex) == 0;
}

void lock_wait(struct lock *lock);

static inline void lock_take(struct lock *lock) {
  if (!lock_try(lock))
    lock_wait(lock);
}

static inline void lock_release(struct lock *lock) {
  if (LIKELY(lock->is_elided))
    lock->is_elided = false;
  else
    pthread_mutex_unlock(&lock->mutex);
}

/* Grows at each fork, in the parent and the child. It stands still while any lock is held. */
uint64_t fork_count(void);

/* Makes other threads' forks wait, around a call that would leave libc half updated in the child.
 * Any number of threads can do so at once, and the calls nest. Hold no lock. The thread cannot be
 * cancelled in between. */
void fork_block(void);
void fork_unblock(void);

#endif
