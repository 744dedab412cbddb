#include "runtime/libraries.h"

#include "base/error.h"
#include "os/lock.h"
#include "runtime/libc.h"
#include "runtime/versions.h"

#include <dlfcn.h>
#include <link.h>
#include <stdatomic.h>

void *library_open(const char *name, bool is_global, graft_error **error) {
  fork_block();
  /* Lazily, so that a library may call functions that the link is about to define. */
  void *library = dlopen(name, RTLD_LAZY | (is_global ? RTLD_GLOBAL : RTLD_LOCAL));
  fork_unblock();
  if (!library)
    error_set(error, GRAFT_ERROR_SYSTEM, "cannot load a shared library: %s", dlerror());
  return library;
}

void library_close(void *library) {
  fork_block();
  dlclose(library);
  fork_unblock();
}

struct link_map *library_map(void *library) {
  struct link_map *map = NULL;
  dlinfo(library, RTLD_DI_LINKMAP, (void *)&map);
  return map;
}

static bool report(void *symbol, uint64_t *address) {
  *address = (uintptr_t)symbol;
  /* This also clears the failure, which the host's next dlerror must not see. */
  return symbol || !dlerror();
}

/* As dlsym, but prefers name@@VERSION to the same library's unversioned name, as ld does. */
static void *find_default_version(void *scope, const char *name) {
  void *symbol = dlsym(scope, name);
  const struct link_map *owner = symbol ? libc_library_at(symbol) : NULL;
  const char *version = owner ? loaded_version_hidden_by_base(owner, name) : NULL;
  return version ? libc_find_versioned(scope, name, version) : symbol;
}

bool library_find(void *library, struct name name, uint64_t *address) {
  enum {
    LONGEST_VERSIONED = 1024
  };
  void *scope = library ? library : RTLD_DEFAULT;
  const char *at = memchr(name.text, '@', name.length);
  if (LIKELY(!at) || at - name.text >= LONGEST_VERSIONED)
    return report(find_default_version(scope, name.text), address);
  char plain[LONGEST_VERSIONED];
  *(char *)mempcpy(plain, name.text, (size_t)(at - name.text)) = '\0';
  /* "name@" is the definition that has no version, which is the one that dlsym prefers. */
  return report(at[1] ? libc_find_versioned(scope, plain, at + 1) : dlsym(scope, plain), address);
}

bool library_defines(void *library, const char *symbol) {
  uint64_t address;
  const struct link_map *map = library_map(library);
  /* A dlsym that fails is slow, and most would. */
  return (strchr(symbol, '@') || loaded_may_define(map, symbol)) &&
         library_find(library, name_of(symbol), &address) &&
         libc_library_at(pointer_at(address)) == map;
}

bool library_find_compiler_helper(struct name name, uint64_t *address) {
  static void *_Atomic libgcc; /* stays loaded, as it does once glibc has used it */
  if (!after_prefix(name.text, "__") && !after_prefix(name.text, "_Unwind_"))
    return false;
  if (!libgcc)
    libgcc = library_open("libgcc_s.so.1", false, NULL);
  /* The symbols behind __builtin_cpu_supports have no default version. */
  return libgcc && (library_find(libgcc, name, address) ||
                    report(libc_find_versioned(libgcc, name.text, "GCC_4.8.0"), address));
}
