#include "line/search.h"

#include "host/processor.h"
#include "host/toolchain.h"

#include <stdlib.h>
#include <string.h>

#ifdef __GLIBC__
#define LIBC_NAME "gnu"
#else
#define LIBC_NAME "musl"
#endif

static path_list named_directories;

void add_search_directory(const char *directory) {
  /* "=" stands for the sysroot, which here is always the root. */
  LIST_ADD(&named_directories, directory + (*directory == '='));
}

static path_list compiler_directories(void) {
  path_list directories = toolchain_directories();
  if (!directories.count && gcc_directory())
    LIST_ADD(&directories, gcc_directory());
  return directories;
}

/* LIBRARY_PATH, then those that cc passes to the linker, then the linker's own. */
static path_list system_directories(void) {
  static const char *const multiarch_parents[] = {"/usr/lib", "/lib"};
  static const char *const plain[] = {"/usr/lib64", "/lib64", "/usr/lib", "/lib"};
  static const char *const local[] = {"/usr/local/lib64", "/usr/local/lib"};
  static path_list directories;
  if (directories.count)
    return directories;
  const char *variable = getenv("LIBRARY_PATH");
  for (char *rest = variable && *variable ? format_text("%s", variable) : NULL; rest;) {
    const char *directory = strsep(&rest, ":");
    LIST_ADD(&directories, *directory ? directory : ".");
  }
  const char *triple = format_text("%s-linux-" LIBC_NAME, host_processor.name);
  for (size_t i = 0; i < COUNT_OF(multiarch_parents); i++)
    LIST_ADD(&directories, format_text("%s/%s", multiarch_parents[i], triple));
  for (size_t i = 0; i < COUNT_OF(plain); i++)
    LIST_ADD(&directories, plain[i]);
  LIST_ADD(&directories, format_text("/usr/local/lib/%s", triple));
  for (size_t i = 0; i < COUNT_OF(local); i++)
    LIST_ADD(&directories, local[i]);
  return directories;
}

static const char *existing(const char *path) {
  return is_regular_file(path) ? path : NULL;
}

static const char *library_in(const char *directory, const char *name, bool archives_only) {
  if (name[0] == ':')
    return existing(format_text("%s/%s", directory, name + 1));
  const char *shared = archives_only ? NULL : existing(format_text("%s/lib%s.so", directory, name));
  return shared ? shared : existing(format_text("%s/lib%s.a", directory, name));
}

static const char *search_in(path_list directories, const char *name, bool archives_only) {
  const char *path = NULL;
  for (size_t i = 0; i < directories.count && !path; i++)
    path = library_in(directories.items[i], name, archives_only);
  return path;
}

static bool is_compiler_runtime(const char *name) {
  static const char *const prefixes[] = {
      "stdc++", "supc++", "gcc",  "gcov", "gfortran", "gomp", "quadmath",  "atomic",  "itm",
      "asan",   "hwasan", "lsan", "tsan", "ubsan",    "objc", "backtrace", "gphobos", "gdruntime"};
  if (starts_with(name, ":lib"))
    name += strlen(":lib");
  for (size_t i = 0; i < COUNT_OF(prefixes); i++)
    if (starts_with(name, prefixes[i]))
      return true;
  return false;
}

/* Finding the compiler takes time, so for any library but its own runtimes it comes last. */
const char *search_library(const char *name, bool archives_only) {
  const char *path = search_in(named_directories, name, archives_only);
  if (!path && is_compiler_runtime(name))
    path = search_in(compiler_directories(), name, archives_only);
  if (!path)
    path = search_in(system_directories(), name, archives_only);
  return path ? path : search_in(compiler_directories(), name, archives_only);
}
