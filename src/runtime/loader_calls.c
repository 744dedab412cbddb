#include "runtime/loader_calls.h"

#include "runtime/libc.h"

enum loader_scope loader_scope_of(void *library) {
  if (library == RTLD_DEFAULT)
    return LOADER_SCOPE_DEFAULT;
  if (library == RTLD_NEXT)
    return LOADER_SCOPE_NEXT;
  void *program = dlopen(NULL, RTLD_LAZY);
  dlclose(program);
  return library == program ? LOADER_SCOPE_PROGRAM : LOADER_SCOPE_LIBRARY;
}

void *loader_find(void *library, const char *symbol, const char *version) {
  void *scope = library == RTLD_NEXT ? RTLD_DEFAULT : library;
  return version ? libc_find_versioned(scope, symbol, version) : dlsym(scope, symbol);
}

void loader_clear_error(void) {
  dlerror();
}

int loader_describe(const void *address, Dl_info *info, void **extra, int flags) {
  return libc_describe(address, info, extra, flags);
}
