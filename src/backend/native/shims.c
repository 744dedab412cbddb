/* Each shim that takes a `handle` gets it from a thunk in the module: the address of __dso_handle,
 * which holds the module. */
#include "backend/native/shims.h"

#include "backend/native/dladdr_shims.h"
#include "backend/native/native.h"
#include "backend/native/thread_destructors.h"
#include "runtime/libc.h"
#include "runtime/libraries.h"
#include "runtime/tls/tls.h"
#include "session/scope.h"

#include <stdlib.h>

/* NOLINTBEGIN(bugprone-reserved-identifier): libc's own name */
void __stack_chk_fail(void);
/* NOLINTEND(bugprone-reserved-identifier) */

static int shim_cxa_atexit(void (*handler)(void *), void *argument, void *dso_handle,
                           graft_module **handle) {
  (void)dso_handle;
  return exit_handlers_add(&native_module_of(*handle)->exit_handlers, handler, argument) ? 0 : -1;
}

/* An executable is never unloaded, so glibc can keep its handlers. */
static int shim_atexit(void (*handler)(void *), graft_module **handle) {
  return native_is_program(*handle) ? __cxa_atexit(handler, NULL, (void *)handle)
                                    : shim_cxa_atexit(handler, NULL, NULL, handle);
}

/* The handler wants the exit status, so it cannot run sooner, and its module stays until then. */
static int shim_on_exit(void (*handler)(int, void *), void *argument, graft_module **handle) {
  int result = libc_on_exit(handler, argument);
  if (result == 0)
    module_hold(*handle);
  return result;
}

/* If libc cannot forget a handler, its module must stay. */
static int hold_if_lasting(int result, graft_module *module) {
  if (result == 0 && !libc_traits.removes_handlers)
    module_hold(module);
  return result;
}

static int shim_at_quick_exit(void (*handler)(void), graft_module **handle) {
  return hold_if_lasting(libc_at_quick_exit(handler, (void *)handle), *handle);
}

static int shim_pthread_atfork(void (*prepare)(void), void (*parent)(void), void (*child)(void),
                               graft_module **handle) {
  return hold_if_lasting(libc_at_fork(prepare, parent, child, (void *)handle), *handle);
}

/* The calling module comes first, as an executable would; then what its link could see. */
static void *find_for_module(graft_module *module, const char *symbol, bool skip_own) {
  void *own = skip_own ? NULL : graft_lookup(module, symbol);
  if (own)
    return own;
  graft_module *provider;
  void *shared = scope_lookup(module->session, name_of(symbol), module, &provider);
  /* An executable's libraries have their places in the global scope. */
  if (shared || native_is_program(module))
    return shared;
  /* The list is newest first, and the oldest library wins. */
  uint64_t found = 0;
  for (const struct dependency *item = module->dependencies; item; item = item->next) {
    uint64_t address;
    if (item->library && library_find(item->library, name_of(symbol), &address))
      found = address;
  }
  return (void *)(uintptr_t)found;
}

static void *adjust(const graft_module *module, void *library, const char *symbol, void *address) {
  FOR_EACH_FEATURE_WITH (adjust_dlsym, feature, &module->features)
    address = feature->adjust_dlsym(module, library, symbol, address);
  return address;
}

__attribute__((cold)) static void *shim_dlsym(void *library, const char *symbol,
                                              graft_module **handle) {
  enum loader_scope scope = loader_scope_of(library);
  if (scope == LOADER_SCOPE_LIBRARY)
    return adjust(*handle, library, symbol, loader_find(library, symbol, NULL));
  void *address = find_for_module(*handle, symbol, scope == LOADER_SCOPE_NEXT);
  if (address)
    loader_clear_error();
  else
    address = loader_find(NULL, symbol, NULL);
  return scope == LOADER_SCOPE_NEXT ? adjust(*handle, library, symbol, address) : address;
}

/* libc's would take graft for the caller, and start RTLD_NEXT after the library that holds graft.
 */
static void *shim_dlvsym(void *library, const char *symbol, const char *version,
                         graft_module **handle) {
  void *address = loader_find(library, symbol, version);
  return library ? adjust(*handle, library, symbol, address) : address;
}

typedef void any_function(void);

struct shim {
  const char *name;
  any_function *function;
  uint8_t handle_argument;
};

static const struct shim general_shims[] = {
    {"atexit", (any_function *)shim_atexit, 2},
    {"on_exit", (any_function *)shim_on_exit, 3},
    {"at_quick_exit", (any_function *)shim_at_quick_exit, 2},
    {"pthread_atfork", (any_function *)shim_pthread_atfork, 4},
    {"__pthread_atfork", (any_function *)shim_pthread_atfork, 4},
    {"__stack_chk_fail_local", __stack_chk_fail, 0},
};

/* These would show the process to a session that has turned process lookup off. */
static const struct shim loader_shims[] = {
    {"dlsym", (any_function *)shim_dlsym, 3},
    {"dlvsym", (any_function *)shim_dlvsym, 4},
    {"dladdr", (any_function *)dladdr_shims_dladdr, 3},
    {"dladdr1", (any_function *)dladdr_shims_dladdr1, 5},
    {"backtrace_symbols", (any_function *)dladdr_shims_backtrace_symbols, 3},
    {"backtrace_symbols_fd", (any_function *)dladdr_shims_backtrace_symbols_fd, 4},
};

static const struct shim thread_local_shims[] = {
    {"__tls_get_addr", (any_function *)tls_get_address, 0},
    {"__cxa_thread_atexit", (any_function *)thread_destructors_add, 3},
    {"__cxa_thread_atexit_impl", (any_function *)thread_destructors_add, 3},
    {"_tlv_atexit", (any_function *)thread_destructors_add, 3},
};

/* A program uses libc's own, since it is never unloaded. */
static const struct shim library_shim = {"__cxa_atexit", (any_function *)shim_cxa_atexit, 4};

__attribute__((noinline)) static bool take_if_named(const struct shim *shim,
                                                    struct import *import) {
  if (strcmp(import->name.text, shim->name) != 0 || libc_lacks(shim->name))
    return false;
  import->address = (uintptr_t)shim->function;
  import->handle_argument = shim->handle_argument;
  return import->found = true;
}

/* Inlined and unrolled, this compares the name's first two bytes with constants. */
__attribute__((always_inline)) static inline bool find_among(const struct shim *shims, size_t count,
                                                             struct import *import) {
  const char *name = import->name.text;
#pragma GCC unroll 8
  for (size_t i = 0; i < count; i++)
    if (UNLIKELY(name[0] == shims[i].name[0]) && name[1] == shims[i].name[1] &&
        take_if_named(&shims[i], import))
      return true;
  return false;
}

bool shims_find(graft_link *link, struct import *import) {
  if (find_among(general_shims, COUNT_OF(general_shims), import))
    return true;
  if (session_uses_process(link->session) &&
      find_among(loader_shims, COUNT_OF(loader_shims), import))
    return import->is_handle_private = true;
  FOR_EACH_FEATURE_WITH (find_shim, feature, &link->features)
    if (feature->find_shim(import))
      return import->found = true;
  return !native_is_program(link->module) && find_among(&library_shim, 1, import);
}

bool shims_find_for_thread_locals(struct import *import) {
  return import->name.text[0] == '_' &&
         find_among(thread_local_shims, COUNT_OF(thread_local_shims), import);
}

bool shims_are_reserved(const char *name) {
  return shims_find_for_thread_locals(&(struct import){.name.text = name});
}
