/* The reference: the dynamic loader, on a library that the native linker made beforehand. */
#include "harness/links.h"

#include <dlfcn.h>

static void *open_session(void) {
  return NULL;
}

static void *load(void *session, const struct workload *workload) {
  (void)session;
  void *library = dlopen(workload->library, RTLD_NOW | RTLD_LOCAL);
  if (!library)
    fail("%s", dlerror());
  return library;
}

static void *lookup(void *session, void *library, const char *symbol) {
  (void)session;
  return dlsym(library, symbol);
}

static void unload(void *session, void *library) {
  (void)session;
  dlclose(library);
}

const struct linker dlopen_linker = {"dlopen", open_session, NULL, load, lookup, unload};
