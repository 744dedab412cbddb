/* The dynamic loader's calls, as linked code's shims need them: these leave dlerror's message for
 * that code to read, where those of libraries.h clear it. */
#ifndef GRAFT_RUNTIME_LOADER_CALLS_H
#define GRAFT_RUNTIME_LOADER_CALLS_H

#include <dlfcn.h>
#include <stdbool.h>

/* What the first argument of dlsym asks for. */
enum loader_scope {
  LOADER_SCOPE_DEFAULT, /* RTLD_DEFAULT */
  LOADER_SCOPE_NEXT,    /* RTLD_NEXT */
  LOADER_SCOPE_PROGRAM, /* dlopen(NULL) */
  LOADER_SCOPE_LIBRARY,
};

enum loader_scope loader_scope_of(void *library);

/* dlsym, or dlvsym if there is a version. RTLD_NEXT searches the whole global scope, since linked
 * code comes ahead of every library. */
void *loader_find(void *library, const char *symbol, const char *version);

/* As after a call that succeeded. */
void loader_clear_error(void);

/* dladdr1. */
int loader_describe(const void *address, Dl_info *info, void **extra, int flags);

#endif
