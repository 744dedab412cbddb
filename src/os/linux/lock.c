#include "os/lock.h"

#include "base/error.h"

#include <time.h>

/* A thread that holds forks off may be waiting for the loader's lock, and that lock may belong to a
 * library's constructor that forks or links. So every wait for the gate gives up after this. */
enum {
  PATIENCE_SECONDS = 2
};

/* A fork concerns the whole process, so this is the state that sessions share. */
static struct {
  pthread_mutex_t mutex;
  pthread_cond_t changed;
  struct list locks;
  unsigned blockers;      /* threads between fork_block and fork_unblock */
  unsigned waiting_forks; /* which go before new blockers */
  bool has_handlers;
  uint64_t forks;
} gate = {.mutex = PTHREAD_MUTEX_INITIALIZER,
          .changed = PTHREAD_COND_INITIALIZER,
          .locks = {&gate.locks, &gate.locks}};

static _Thread_local unsigned block_depth;

static void wait_until_at_most(const unsigned *counter, unsigned most) {
  if (*counter <= most)
    return;
  struct timespec deadline;
  timespec_get(&deadline, TIME_UTC);
  deadline.tv_sec += PATIENCE_SECONDS;
  int cancel_state;
  pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
  while (*counter > most && pthread_cond_timedwait(&gate.changed, &gate.mutex, &deadline) == 0) {
  }
  pthread_setcancelstate(cancel_state, NULL);
}

static void before_fork(void) {
  pthread_mutex_lock(&gate.mutex);
  gate.waiting_forks++;
  wait_until_at_most(&gate.blockers, block_depth != 0);
  for (struct list *item = gate.locks.next; item != &gate.locks; item = item->next)
    lock_take(CONTAINER_OF(item, struct lock, all));
  gate.forks++;
}

static void release_locks(void) {
  for (struct list *item = gate.locks.next; item != &gate.locks; item = item->next)
    lock_release(CONTAINER_OF(item, struct lock, all));
  pthread_mutex_unlock(&gate.mutex);
}

static void after_fork_in_parent(void) {
  gate.waiting_forks--;
  pthread_cond_broadcast(&gate.changed);
  release_locks();
}

static void after_fork_in_child(void) {
  gate.waiting_forks = 0;
  gate.blockers = block_depth != 0;
  gate.changed = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
  release_locks();
}

bool lock_init(struct lock *lock, graft_error **error) {
  lock->mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
  pthread_mutex_lock(&gate.mutex);
  if (!gate.has_handlers)
    gate.has_handlers = pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child) == 0;
  bool is_ready = gate.has_handlers;
  if (is_ready)
    list_insert_before(&gate.locks, &lock->all);
  pthread_mutex_unlock(&gate.mutex);
  return is_ready || error_no_memory(error);
}

struct lock *lock_enlist(struct lock *lock) {
  pthread_mutex_lock(&gate.mutex);
  if (!lock->all.next)
    list_insert_before(&gate.locks, &lock->all);
  pthread_mutex_unlock(&gate.mutex);
  return lock;
}

void lock_destroy(struct lock *lock) {
  pthread_mutex_lock(&gate.mutex);
  list_remove(&lock->all);
  pthread_mutex_unlock(&gate.mutex);
  pthread_mutex_destroy(&lock->mutex);
}

uint64_t fork_count(void) {
  return gate.forks;
}

void fork_block(void) {
  if (block_depth++)
    return;
  pthread_mutex_lock(&gate.mutex);
  wait_until_at_most(&gate.waiting_forks, 0);
  gate.blockers++;
  pthread_mutex_unlock(&gate.mutex);
}

void fork_unblock(void) {
  if (--block_depth)
    return;
  pthread_mutex_lock(&gate.mutex);
  gate.blockers--;
  if (gate.waiting_forks)
    pthread_cond_broadcast(&gate.changed);
  pthread_mutex_unlock(&gate.mutex);
}
