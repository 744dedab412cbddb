#include "runtime/libc.h"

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
