/* For each handler, libc gets a hook that runs it and all newer ones. So at exit it runs in the
 * native order among the host's handlers. To bound libc's stack, only the first hooks stay for
 * good: every so often the later ones are replaced by one at the top. Their handlers may then run
 * earlier than natively, but never after the destructor of something that they need.
 *
 * Handlers come from malloc, as glibc's do. Compilers ignore a failure to register a destructor, so
 * a session's limit must not be the cause of one. */
#include "runtime/exit_handlers.h"

#include "os/lock.h"
#include "runtime/libc.h"

#include <stdlib.h>

enum {
  LASTING_HOOK_COUNT = 1024,
  HOOKS_PER_MERGE = 32,
};

struct exit_handler {
  struct list in_process;
  struct exit_handler *older; /* of the same owner */
  struct exit_handlers *owner;
  uintptr_t serial;
  void (*run)(void *);
  void *argument;
};

static struct {
  struct lock lock;
  struct list handlers; /* oldest first */
  uintptr_t next_serial;
} process = {.lock = LOCK_INITIALIZER, .handlers = {&process.handlers, &process.handlers}};

/* Their addresses are the dso handles by which __cxa_finalize finds each kind of hook. */
static char lasting_hooks, merging_hooks;

/* glibc can only remove a hook by running it. */
static _Thread_local bool is_merging;

/* Call with the lock held, which it lets go of while the handler runs. */
static void run_unlocked(struct exit_handler *handler) {
  struct exit_handler copy = *handler;
  handler->owner->newest = handler->older;
  list_remove(&handler->in_process);
  lock_release(&process.lock);
  free(handler);
  copy.run(copy.argument);
  lock_take(&process.lock);
}

static void run_from_serial(void *serial) {
  if (is_merging)
    return;
  lock_take(&process.lock);
  while (!list_is_empty(&process.handlers)) {
    struct exit_handler *newest =
        CONTAINER_OF(process.handlers.previous, struct exit_handler, in_process);
    if (newest->serial < (uintptr_t)serial)
      break;
    run_unlocked(newest);
  }
  lock_release(&process.lock);
}

static bool add_hook(uintptr_t serial) {
  char *handle = serial < LASTING_HOOK_COUNT ? &lasting_hooks : &merging_hooks;
  if (serial > LASTING_HOOK_COUNT && !libc_traits.removes_handlers) {
    /* No hook can be removed, so ever fewer are added. */
    if (!is_power_of_two(serial))
      return true;
    serial = LASTING_HOOK_COUNT;
  } else if (serial > LASTING_HOOK_COUNT && serial % HOOKS_PER_MERGE == 0) {
    is_merging = true;
    __cxa_finalize(handle);
    is_merging = false;
    serial = LASTING_HOOK_COUNT;
  }
  return __cxa_atexit(run_from_serial, (void *)serial, handle) == 0;
}

bool exit_handlers_add(struct exit_handlers *handlers, void (*run)(void *), void *argument) {
  struct exit_handler *handler = malloc(sizeof *handler);
  if (!handler)
    return false;
  lock_take(lock_enlist(&process.lock));
  bool is_added = add_hook(process.next_serial);
  if (is_added) {
    *handler = (struct exit_handler){.older = handlers->newest,
                                     .owner = handlers,
                                     .serial = process.next_serial++,
                                     .run = run,
                                     .argument = argument};
    handlers->newest = handler;
    list_insert_before(&process.handlers, &handler->in_process);
  }
  lock_release(&process.lock);
  if (!is_added)
    free(handler);
  return is_added;
}

void exit_handlers_run(struct exit_handlers *handlers) {
  lock_take(lock_enlist(&process.lock));
  while (handlers->newest)
    run_unlocked(handlers->newest);
  lock_release(&process.lock);
}

/* A plugin with libgraft.a in it may be unloaded long before exit. */
__attribute__((destructor)) static void remove_hooks(void) {
  __cxa_finalize(&merging_hooks);
  __cxa_finalize(&lasting_hooks);
}
