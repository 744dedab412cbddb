#include "exit_handlers.h"

#include <cxxabi.h>
#include <mutex>
#include <unordered_map>

namespace graft::orc {
namespace {

struct Handler {
  void (*run)(void *);
  void *argument;
};

/* Both sides hold a handler's number and not a pointer, since ORC's side may never run. */
struct Pending {
  std::mutex mutex;
  std::unordered_map<uintptr_t, Handler> handlers;
  uintptr_t last_number = 0;
};

/* Never destroyed: handlers run during exit. */
Pending &pending() {
  static auto *const instance = new Pending;
  return *instance;
}

void *add(Handler handler) {
  Pending &all = pending();
  std::scoped_lock lock(all.mutex);
  all.handlers.emplace(++all.last_number, handler);
  return reinterpret_cast<void *>(all.last_number);
}

Handler take(void *number) {
  Pending &all = pending();
  std::scoped_lock lock(all.mutex);
  auto node = all.handlers.extract(reinterpret_cast<uintptr_t>(number));
  return node ? node.mapped() : Handler{};
}

void run_once(void *number) {
  Handler handler = take(number);
  if (handler.run)
    handler.run(handler.argument);
}

} // namespace

int linked_cxa_atexit(void (*handler)(void *), void *argument, void *dso_handle,
                      const ExitContext *context) {
  void *number = add({handler, argument});
  if (!graft_module_add_destructor(context->module, run_once, number, nullptr)) {
    take(number);
    return -1;
  }
  /* graft runs a module's handlers at exit by itself, and libc's list would only grow. */
  auto *hosts =
      reinterpret_cast<int (*)(void (*)(void *), void *, void *)>(context->hosts_cxa_atexit);
  if (hosts && hosts != abi::__cxa_atexit)
    hosts(run_once, number, dso_handle);
  return 0;
}

int linked_atexit(void (*handler)(void *), const ExitContext *context) {
  return linked_cxa_atexit(handler, nullptr, context->hosts_dso_handle, context);
}

} // namespace graft::orc
