#include "feature/lazy/long_lock.h"

#include "os/lock.h"
#include "os/wait.h"

/* Guards the fields of every long lock. */
static struct lock fields = LOCK_INITIALIZER;

static bool is_held_by(const struct long_lock *lock, struct thread_id id) {
  return lock->depth && lock->owner.process == id.process && lock->owner.thread == id.thread;
}

uint32_t long_lock_take(struct long_lock *lock) {
  struct thread_id self = thread_own_id();
  lock_take(lock_enlist(&fields));
  while (lock->depth && lock->owner.process == self.process && !is_held_by(lock, self)) {
    unsigned releases = lock->releases;
    lock_release(&fields);
    word_wait(&lock->releases, releases);
    lock_take(&fields);
  }
  uint32_t depth = lock->depth = is_held_by(lock, self) ? lock->depth + 1 : 1;
  lock->owner = self;
  lock_release(&fields);
  return depth;
}

void long_lock_release(struct long_lock *lock) {
  struct thread_id self = thread_own_id();
  lock_take(&fields);
  /* A thread that forked while it held the lock no longer does in the child. */
  if (is_held_by(lock, self) && --lock->depth == 0) {
    lock->releases++;
    word_wake_all(&lock->releases);
  }
  lock_release(&fields);
}
