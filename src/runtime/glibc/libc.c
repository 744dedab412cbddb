#include "runtime/libc.h"

#include "runtime/libraries.h"

#include <dlfcn.h>
#include <link.h>
#include <stddef.h>

const struct link_map *libc_library_at(const void *address) {
#if __GLIBC_PREREQ(2, 35)
  struct dl_find_object found;
  return _dl_find_object((void *)address, &found) == 0 ? found.dlfo_link_map : NULL;
#else
  struct link_map *map = NULL;
  return dladdr1(address, &(Dl_info){0}, (void **)&map, RTLD_DL_LINKMAP) ? map : NULL;
#endif
}

void *libc_find_versioned(void *library, const char *name, const char *version) {
  return dlvsym(library, name, version);
}

void libc_release_range(struct stub_range range) {
  library_close(range.library);
}

bool libc_reuse_range(size_t size, uint64_t lowest, uint64_t highest, struct stub_range *range) {
  (void)size, (void)lowest, (void)highest, (void)range;
  return false;
}

const bool libc_removes_exit_handlers = true;
