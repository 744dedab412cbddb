#include "host/lock.h"

#include "base/error.h"

/* A fork concerns the whole process, so this is the state that sessions share. */
static pthread_mutex_t registry_mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_rwlock_t fork_gate = PTHREAD_RWLOCK_INITIALIZER;
static struct list all_locks = {&all_locks, &all_locks};
static bool has_fork_handlers;
static uint64_t forks;

static void before_fork(void) {
  pthread_rwlock_wrlock(&fork_gate);
  pthread_mutex_lock(&registry_mutex);
  for (struct list *item = all_locks.next; item != &all_locks; item = item->next)
    lock_take(CONTAINER_OF(item, struct lock, all));
  forks++;
}

static void release_locks(void) {
  for (struct list *item = all_locks.next; item != &all_locks; item = item->next)
    lock_release(CONTAINER_OF(item, struct lock, all));
  pthread_mutex_unlock(&registry_mutex);
}

static void after_fork_in_parent(void) {
  release_locks();
  pthread_rwlock_unlock(&fork_gate);
}

/* A rwlock remembers its writer by a thread id that the child does not have. */
static void after_fork_in_child(void) {
  release_locks();
  fork_gate = (pthread_rwlock_t)PTHREAD_RWLOCK_INITIALIZER;
}

bool lock_init(struct lock *lock, graft_error **error) {
  lock->mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
  pthread_mutex_lock(&registry_mutex);
  if (!has_fork_handlers)
    has_fork_handlers = pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child) == 0;
  bool is_ready = has_fork_handlers;
  if (is_ready)
    list_insert_before(&all_locks, &lock->all);
  pthread_mutex_unlock(&registry_mutex);
  return is_ready || error_no_memory(error);
}

void lock_destroy(struct lock *lock) {
  pthread_mutex_lock(&registry_mutex);
  list_remove(&lock->all);
  pthread_mutex_unlock(&registry_mutex);
  pthread_mutex_destroy(&lock->mutex);
}

uint64_t fork_count(void) {
  return forks;
}

void fork_block(void) {
  pthread_rwlock_rdlock(&fork_gate);
}

void fork_unblock(void) {
  pthread_rwlock_unlock(&fork_gate);
}
