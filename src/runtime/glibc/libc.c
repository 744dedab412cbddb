#include "runtime/libc.h"

#include "runtime/libraries.h"
#include "runtime/loaded.h"

#include <link.h>
#include <stdlib.h>
#include <sys/stat.h>

/* NOLINTBEGIN(bugprone-reserved-identifier): glibc's own names */
int __cxa_at_quick_exit(void (*handler)(void), void *dso_handle);
int __register_atfork(void (*prepare)(void), void (*parent)(void), void (*child)(void),
                      void *dso_handle);
int __cxa_thread_atexit_impl(void (*destroy)(void *), void *object, void *dso_handle);
/* NOLINTEND(bugprone-reserved-identifier) */

const struct libc_traits libc_traits = {.removes_handlers = true,
                                        .passes_arguments = true,
                                        .writes_dynamic_section = !__GLIBC_PREREQ(2, 35)};

const struct link_map *libc_library_at(const void *address) {
#if __GLIBC_PREREQ(2, 35)
  struct dl_find_object found;
  return _dl_find_object((void *)address, &found) == 0 ? found.dlfo_link_map : NULL;
#else
  return loaded_map_at(_r_debug.r_map, address);
#endif
}

void *libc_find_versioned(void *library, const char *name, const char *version) {
  return dlvsym(library, name, version);
}

int libc_describe(const void *address, Dl_info *info, void **extra, int flags) {
  return dladdr1(address, info, extra, flags);
}

#if !__GLIBC_PREREQ(2, 34)
static void do_nothing(void) {
}
#endif

/* Before 2.33 these are in libc_nonshared.a, from which graft has copies of its own. */
uint64_t libc_find_unexported(const char *name) {
#if !__GLIBC_PREREQ(2, 34)
  /* crt1.o has libc call these to run constructors and destructors, which graft runs itself. */
  if (strcmp(name, "__libc_csu_init") == 0 || strcmp(name, "__libc_csu_fini") == 0)
    return (uintptr_t)do_nothing;
#endif
#if !__GLIBC_PREREQ(2, 33)
#define ROW(function)                                                                              \
  {                                                                                                \
    #function, (void (*)(void))(function)                                                          \
  }
  static const struct {
    const char *name;
    void (*address)(void);
  } functions[] = {ROW(stat),    ROW(fstat),   ROW(lstat),     ROW(fstatat), ROW(stat64),
                   ROW(fstat64), ROW(lstat64), ROW(fstatat64), ROW(mknod),   ROW(mknodat)};
  for (size_t i = 0; i < COUNT_OF(functions); i++)
    if (strcmp(name, functions[i].name) == 0)
      return (uintptr_t)functions[i].address;
#endif
  (void)name;
  return 0;
}

bool libc_lacks(const char *name) {
  (void)name;
  return false;
}

int libc_on_exit(void (*handler)(int, void *), void *argument) {
  return on_exit(handler, argument);
}

int libc_at_quick_exit(void (*handler)(void), void *dso_handle) {
  return __cxa_at_quick_exit(handler, dso_handle);
}

int libc_at_fork(void (*prepare)(void), void (*parent)(void), void (*child)(void),
                 void *dso_handle) {
  return __register_atfork(prepare, parent, child, dso_handle);
}

/* Any address in graft tells glibc which library must stay loaded for the hook. */
int libc_at_thread_exit(void (*hook)(void *)) {
  return __cxa_thread_atexit_impl(hook, NULL, (void *)&libc_traits);
}

void libc_release_range(struct stub_range range) {
  library_close(range.library);
}

bool libc_reuse_range(size_t size, uint64_t lowest, uint64_t highest, struct stub_range *range) {
  (void)size, (void)lowest, (void)highest, (void)range;
  return false;
}
