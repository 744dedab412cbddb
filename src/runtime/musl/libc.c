#include "runtime/libc.h"

#include "runtime/libraries.h"
#include "runtime/loaded.h"

#include <link.h>
#include <pthread.h>
#include <stdlib.h>

const struct libc_traits libc_traits = {.removes_handlers = false, .passes_arguments = false};

const struct link_map *libc_library_at(const void *address) {
  return loaded_map_at(library_map(dlopen(NULL, RTLD_LAZY)), address);
}

/* musl's loader knows no versions. Looking up the empty name fails, and sets dlerror. */
void *libc_find_versioned(void *library, const char *name, const char *version) {
  (void)name, (void)version;
  return dlsym(library, "");
}

int libc_describe(const void *address, Dl_info *info, void **extra, int flags) {
  (void)extra, (void)flags;
  return dladdr(address, info);
}

uint64_t libc_find_unexported(const char *name) {
  (void)name;
  return 0;
}

bool libc_lacks(const char *name) {
  static const char *const names[] = {
      "on_exit",          "dlvsym",          "dladdr1", "backtrace_symbols", "backtrace_symbols_fd",
      "GRAFT_EXECUTABLE", "GRAFT_DARWIN_ABI"};
  for (size_t i = 0; i < COUNT_OF(names); i++)
    if (strcmp(name, names[i]) == 0)
      return true;
  return false;
}

int libc_on_exit(void (*handler)(int, void *), void *argument) {
  (void)handler, (void)argument;
  return -1;
}

int libc_at_quick_exit(void (*handler)(void), void *dso_handle) {
  (void)dso_handle;
  return at_quick_exit(handler);
}

int libc_at_fork(void (*prepare)(void), void (*parent)(void), void (*child)(void),
                 void *dso_handle) {
  (void)dso_handle;
  return pthread_atfork(prepare, parent, child);
}

/* ---- The end of a thread ----
 *
 * musl leaves destructors of thread-locals to the C++ library. Like that, this runs them from a
 * pthread key's destructor, and from an exit handler for the thread that calls exit. */

static _Thread_local struct {
  void (*hook)(void *);
  size_t calls;
} at_thread_exit;

static pthread_key_t exit_key;
static bool is_watching_exits;

static void run_hooks(void *unused) {
  while (at_thread_exit.calls) {
    at_thread_exit.calls--;
    at_thread_exit.hook(unused);
  }
}

static void run_hooks_at_exit(void) {
  run_hooks(NULL);
}

static void watch_exits(void) {
  is_watching_exits =
      pthread_key_create(&exit_key, run_hooks) == 0 && atexit(run_hooks_at_exit) == 0;
}

int libc_at_thread_exit(void (*hook)(void *)) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, watch_exits);
  if (!is_watching_exits || pthread_setspecific(exit_key, &exit_key) != 0)
    return -1;
  at_thread_exit.hook = hook;
  at_thread_exit.calls++;
  return 0;
}
