#include "line/search.h"

#include <dirent.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

static const char *const gcc_parents[] = {
    "/usr/lib/gcc/x86_64-linux-gnu",          "/usr/lib/gcc/x86_64-redhat-linux",
    "/usr/lib/gcc/x86_64-pc-linux-gnu",       "/usr/lib64/gcc/x86_64-suse-linux",
    "/usr/local/lib/gcc/x86_64-pc-linux-gnu",
};

/* Those that cc passes to the linker, then the linker's own. */
static const char *const system_directories[] = {
    "/usr/lib/x86_64-linux-gnu",
    "/lib/x86_64-linux-gnu",
    "/usr/lib64",
    "/lib64",
    "/usr/lib",
    "/lib",
    "/usr/local/lib/x86_64-linux-gnu",
    "/usr/local/lib64",
    "/usr/local/lib",
};

static LIST(const char *) directories;

void add_search_directory(const char *directory) {
  LIST_ADD(&directories, directory);
}

static const char *newest_gcc_in(const char *parent) {
  DIR *versions = opendir(parent);
  if (!versions)
    return NULL;
  const char *newest = NULL;
  for (const struct dirent *entry; (entry = readdir(versions));) {
    if (entry->d_name[0] == '.')
      continue;
    const char *directory = format_text("%s/%s", parent, entry->d_name);
    if ((!newest || strverscmp(directory, newest) > 0) &&
        is_regular_file(format_text("%s/libgcc.a", directory)))
      newest = directory;
  }
  closedir(versions);
  return newest;
}

const char *gcc_directory(void) {
  static const char *found;
  static size_t parents_tried;
  while (!found && parents_tried < COUNT_OF(gcc_parents))
    found = newest_gcc_in(gcc_parents[parents_tried++]);
  return found;
}

static void add_default_directories(void) {
  static bool are_added;
  if (are_added)
    return;
  are_added = true;
  if (gcc_directory())
    add_search_directory(gcc_directory());
  const char *variable = getenv("LIBRARY_PATH");
  for (char *rest = variable && *variable ? format_text("%s", variable) : NULL; rest;) {
    const char *directory = strsep(&rest, ":");
    add_search_directory(*directory ? directory : ".");
  }
  for (size_t i = 0; i < COUNT_OF(system_directories); i++)
    add_search_directory(system_directories[i]);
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

const char *search_library(const char *name, bool archives_only) {
  add_default_directories();
  const char *path = NULL;
  for (size_t i = 0; i < directories.count && !path; i++)
    path = library_in(directories.items[i], name, archives_only);
  return path;
}
