#include "os/lock.h"

#include "base/error.h"
#include "os/cancellation.h"

#include <time.h>

/* A thread that blocks forks may be waiting for the loader's lock, which may be held by a library's
 * constructor that itself forks or links. To avoid that deadlock, every wait here has a limit. */
enum {
  LONGEST_WAIT_SECONDS = 2
};

/* A fork concerns the whole process, so this is the state that sessions share. */
static struct {
  pthread_mutex_t mutex;
  pthread_cond_t changed;
  struct list locks;
  unsigned blockers;      /* threads between fork_block and fork_unblock */
  unsigned waiting_forks; /* these go before any new blocker */
  bool has_handlers;
  uint64_t forks;
} process = {.mutex = PTHREAD_MUTEX_INITIALIZER,
             .changed = PTHREAD_COND_INITIALIZER,
             .locks = {&process.locks, &process.locks}};

static _Thread_local unsigned block_depth;
static _Thread_local int cancellation_before_block;

static void wait_until_at_most(const unsigned *counter, unsigned most) {
  if (*counter <= most)
    return;
  struct timespec deadline;
  timespec_get(&deadline, TIME_UTC);
  deadline.tv_sec += LONGEST_WAIT_SECONDS;
  int cancellation = cancellation_disable();
  while (*counter > most &&
         pthread_cond_timedwait(&process.changed, &process.mutex, &deadline) == 0) {
  }
  cancellation_restore(cancellation);
}

static void tell_watchers(enum fork_moment moment) {
  for (struct list *item = process.locks.next; item != &process.locks; item = item->next) {
    struct lock *lock = CONTAINER_OF(item, struct lock, all);
    if (lock->watcher)
      lock->watcher(lock, moment);
  }
}

static void before_fork(void) {
  pthread_mutex_lock(&process.mutex);
  process.waiting_forks++;
  wait_until_at_most(&process.blockers, block_depth != 0);
  for (struct list *item = process.locks.next; item != &process.locks; item = item->next)
    lock_take(CONTAINER_OF(item, struct lock, all));
  process.forks++;
  tell_watchers(FORK_ABOUT_TO_HAPPEN);
}

static void release_locks(void) {
  for (struct list *item = process.locks.next; item != &process.locks; item = item->next)
    lock_release(CONTAINER_OF(item, struct lock, all));
  pthread_mutex_unlock(&process.mutex);
}

static void after_fork_in_parent(void) {
  process.waiting_forks--;
  pthread_cond_broadcast(&process.changed);
  release_locks();
}

static void after_fork_in_child(void) {
  process.waiting_forks = 0;
  process.blockers = block_depth != 0;
  process.changed = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
  tell_watchers(FORK_IN_CHILD);
  release_locks();
}

/* glibc's pthread_atfork is this call, made from code that is linked far from graft's own. Mapping
 * its page would be a thirtieth of a first link. The Linux Standard Base specifies the call. */
#ifdef __GLIBC__
// NOLINTBEGIN(*-reserved-identifier, cert-dcl*)
extern void *__dso_handle __attribute__((visibility("hidden")));
int __register_atfork(void (*before)(void), void (*parent)(void), void (*child)(void), void *dso);
// NOLINTEND(*-reserved-identifier, cert-dcl*)
#define REGISTER_AT_FORK(...) __register_atfork(__VA_ARGS__, __dso_handle)
#else
#define REGISTER_AT_FORK pthread_atfork
#endif

bool lock_init(struct lock *lock, graft_error **error) {
  return lock_init_watching_forks(lock, NULL, error);
}

bool lock_init_watching_forks(struct lock *lock, fork_watcher *watcher, graft_error **error) {
  *lock = (struct lock){.mutex = PTHREAD_MUTEX_INITIALIZER, .watcher = watcher};
  pthread_mutex_lock(&process.mutex);
  if (!process.has_handlers)
    process.has_handlers =
        REGISTER_AT_FORK(before_fork, after_fork_in_parent, after_fork_in_child) == 0;
  bool is_ready = process.has_handlers;
  if (is_ready)
    list_insert_before(&process.locks, &lock->all);
  pthread_mutex_unlock(&process.mutex);
  return is_ready || error_no_memory(error);
}

struct lock *lock_enlist(struct lock *lock) {
  pthread_mutex_lock(&process.mutex);
  if (!lock->all.next)
    list_insert_before(&process.locks, &lock->all);
  pthread_mutex_unlock(&process.mutex);
  return lock;
}

void lock_destroy(struct lock *lock) {
  pthread_mutex_lock(&process.mutex);
  list_remove(&lock->all);
  pthread_mutex_unlock(&process.mutex);
  pthread_mutex_destroy(&lock->mutex);
}

/* Most locks are held for far less time than the kernel needs to put a thread to sleep and wake it,
 * so this tries again for a few microseconds first. It pauses between attempts, since each takes
 * the lock's cache line away from its holder. */
void lock_wait(struct lock *lock) {
  enum {
    ATTEMPTS = 64,
    PAUSE_STEPS = 128
  };
  for (int attempt = 0; attempt < ATTEMPTS; attempt++) {
    for (int step = 0; step < PAUSE_STEPS; step++)
      __asm__ volatile("");
    if (lock_try(lock))
      return;
  }
  pthread_mutex_lock(&lock->mutex);
}

uint64_t fork_count(void) {
  return process.forks;
}

void fork_block(void) {
  if (block_depth++)
    return;
  cancellation_before_block = cancellation_disable();
  pthread_mutex_lock(&process.mutex);
  wait_until_at_most(&process.waiting_forks, 0);
  process.blockers++;
  pthread_mutex_unlock(&process.mutex);
}

void fork_unblock(void) {
  if (--block_depth)
    return;
  pthread_mutex_lock(&process.mutex);
  process.blockers--;
  if (process.waiting_forks)
    pthread_cond_broadcast(&process.changed);
  pthread_mutex_unlock(&process.mutex);
  cancellation_restore(cancellation_before_block);
}
