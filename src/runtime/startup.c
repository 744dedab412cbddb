#include "runtime/startup.h"

#include "base/error.h"
#include "os/host.h"

#include <unistd.h>

typedef void constructor(int argc, char **argv, char **envp);
typedef void destructor(void);

/* The function pointer at `offset`, or zero for the markers, 0 and -1, that old .ctors tables begin
 * and end with. */
static uintptr_t entry_at(struct table table, uint64_t offset) {
  uintptr_t entry = load64((const void *)(uintptr_t)(table.address + offset));
  return entry == UINTPTR_MAX ? 0 : entry;
}

bool startup_resolve_ifuncs(const struct startup *startup, struct memory *memory,
                            const struct allocation *allocation, graft_error **error) {
  struct table slots = startup->ifunc_slots;
  for (uint64_t at = 0; at + 8 <= slots.size; at += 8) {
    uint64_t function = host_call_ifunc_resolver(entry_at(slots, at));
    if (!memory_patch(memory, allocation, slots.address + at, &function, sizeof function, error))
      return false;
  }
  return true;
}

static void run_destructors(void *argument) {
  const struct startup *startup = argument;
  for (uint64_t at = align_down(startup->fini_array.size, 8); at; at -= 8)
    if (entry_at(startup->fini_array, at - 8))
      ((destructor *)entry_at(startup->fini_array, at - 8))();
  if (startup->fini)
    ((destructor *)(uintptr_t)startup->fini)();
}

/* Exit handlers run newest first. The destructors are registered before the module's constructors
 * run, so they run after every handler that those constructors register. */
bool startup_register_destructors(struct startup *startup, struct exit_handlers *handlers,
                                  graft_error **error) {
  if (!startup->fini_array.size && !startup->fini)
    return true;
  /* ThreadSanitizer takes a null handle for a call of atexit, and drops the argument. */
  void *handle = startup->dso_handle ? startup->dso_handle : startup;
  return (handlers ? exit_handlers_add(handlers, run_destructors, startup)
                   : __cxa_atexit(run_destructors, startup, handle) == 0) ||
         error_no_memory(error);
}

static void run_table(struct table table, int argc, char **argv) {
  for (uint64_t at = 0; at + 8 <= table.size; at += 8)
    if (entry_at(table, at))
      ((constructor *)entry_at(table, at))(argc, argv, environ);
}

void startup_run_preinit(const struct startup *startup, int argc, char **argv) {
  run_table(startup->preinit_array, argc, argv);
}

void startup_run_constructors(const struct startup *startup, int argc, char **argv) {
  if (startup->init)
    ((constructor *)(uintptr_t)startup->init)(argc, argv, environ);
  run_table(startup->init_array, argc, argv);
}

/* If the host's resolver bound the module to the real __cxa_atexit, glibc holds some of its
 * handlers, and __cxa_finalize runs them. Forks are blocked meanwhile, because a child that was
 * forked while __cxa_finalize held glibc's lock would inherit it locked. */
void startup_finalize(const struct startup *startup, struct exit_handlers *handlers) {
  if (startup->dso_handle) {
    fork_block();
    __cxa_finalize(startup->dso_handle);
    fork_unblock();
  }
  exit_handlers_run(handlers);
}
