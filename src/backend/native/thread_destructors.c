/* glibc keeps a stack of destructors for each thread, but cannot take one off early, as unloading
 * must. So each thread has a second stack here, and glibc's holds one hook for each entry, which
 * runs whatever is then on top. That keeps the native order among the host's destructors and ours.
 * An entry that runs early leaves its hook to the next one, so loading and unloading does not pile
 * them up. */
#include "backend/native/thread_destructors.h"

#include "backend/native/native.h"

#include "runtime/libc.h"

#include <stdlib.h>

struct destructor {
  struct list in_thread; /* which that thread alone touches */
  struct list in_module; /* guarded by the session's lock */
  uint64_t thread;
  graft_module *module;
  void (*destroy)(void *);
  void *object;
};

static _Thread_local struct {
  struct list pending; /* oldest first */
  uint64_t id;         /* zero until it has had a destructor */
  size_t spare_hooks;
} thread;

/* The destructor is off its module's list already. */
static void run(struct destructor *destructor) {
  struct destructor copy = *destructor;
  list_remove(&destructor->in_thread);
  free(destructor);
  copy.destroy(copy.object);
  module_release(copy.module);
}

static void run_newest(void *unused) {
  (void)unused;
  if (list_is_empty(&thread.pending)) {
    thread.spare_hooks--;
    return;
  }
  struct destructor *newest = CONTAINER_OF(thread.pending.previous, struct destructor, in_thread);
  session_lock(newest->module->session);
  list_remove(&newest->in_module);
  session_unlock(newest->module->session);
  run(newest);
}

int thread_destructors_add(void (*destroy)(void *), void *object, graft_module **handle) {
  static _Atomic uint64_t threads;
  if (!thread.id) {
    thread.id = ++threads;
    list_init(&thread.pending);
  }
  if (!thread.spare_hooks && libc_at_thread_exit(run_newest) == 0)
    thread.spare_hooks++;
  /* Not from the session's heap: compilers ignore the result, so a limit must not refuse this. */
  struct destructor *destructor = thread.spare_hooks ? malloc(sizeof *destructor) : NULL;
  if (!destructor)
    return -1;
  thread.spare_hooks--;

  graft_module *module = *handle;
  *destructor = (struct destructor){
      .thread = thread.id, .module = module, .destroy = destroy, .object = object};
  module_hold(module);
  list_insert_before(&thread.pending, &destructor->in_thread);
  session_lock(module->session);
  list_insert_before(&native_module_of(module)->thread_destructors, &destructor->in_module);
  session_unlock(module->session);
  return 0;
}

static struct destructor *take_newest_for(graft_module *module) {
  struct destructor *found = NULL;
  struct list *end = &native_module_of(module)->thread_destructors;
  session_lock(module->session);
  for (struct list *item = end->previous; item != end && !found; item = item->previous)
    if (CONTAINER_OF(item, struct destructor, in_module)->thread == thread.id)
      found = CONTAINER_OF(item, struct destructor, in_module);
  if (found)
    list_remove(&found->in_module);
  session_unlock(module->session);
  return found;
}

bool thread_destructors_run(graft_module *module) {
  bool has_run = false;
  for (struct destructor *next; thread.id && (next = take_newest_for(module)); has_run = true) {
    thread.spare_hooks++;
    run(next);
  }
  return has_run;
}
