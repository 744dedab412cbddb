/* Asking a compiler where its files are takes from 2 to 30 ms, which is more than most links. So
 * the answer is read off the installation wherever that leaves no doubt: PREFIX/bin/gcc-12 keeps
 * its files in PREFIX/lib/gcc/TRIPLE/12, and clang uses the newest GCC. Only a wrapper script or an
 * unusual layout makes graft run the compiler. Nothing is looked up until a link needs it. */
#include "host/toolchain.h"

#include "host/processor.h"
#include "host/subprocess.h"
#include "report.h"

#include <ctype.h>
#include <dirent.h>
#include <glob.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static struct {
  const char *name;
  bool is_located;
  const char *path;   /* with no symbolic links; NULL if there is no such program */
  word_list words;    /* that run it */
  bool is_redirected; /* one of its flags may choose other runtimes */
  bool has_gcc_directory;
  const char *gcc_directory;
} compiler;

bool is_compiler_launcher(const char *path) {
  static const char *const names[] = {"ccache", "sccache", "distcc", "icecc", "graft-launcher"};
  for (size_t i = 0; i < COUNT_OF(names); i++)
    if (strcmp(base_name(path), names[i]) == 0)
      return true;
  return false;
}

/* Debian's cc is four symbolic links away from its file. realpath would also examine every
 * directory on the way to each. */
static const char *follow_links(const char *path) {
  enum {
    MAX_LINKS = 40
  };
  char target[PATH_MAX];
  ssize_t length;
  for (int i = 0; i < MAX_LINKS && (length = readlink(path, target, sizeof target)) > 0; i++)
    path = target[0] == '/' ? copy_text(target, (size_t)length)
                            : format_text("%s/%.*s", directory_of(path), (int)length, target);
  return starts_with(path, "/usr/bin/") && !strstr(path, "/../") ? path : real_path(path);
}

static struct compiler_file as_compiler(const char *path) {
  const char *real = access(path, X_OK) == 0 ? follow_links(path) : NULL;
  if (!real || is_compiler_launcher(real))
    return (struct compiler_file){0};
  return (struct compiler_file){copy_text(path, strlen(path)), real};
}

struct compiler_file find_compiler(const char *name) {
  struct compiler_file file = {0};
  if (strchr(name, '/')) {
    file = as_compiler(name);
    if (file.path || access(name, X_OK) != 0)
      return file;
    name = base_name(name);
  }
  const char *directory = getenv("PATH");
  for (directory = directory ? directory : "/usr/bin:/bin"; !file.path; directory++) {
    char path[PATH_MAX];
    size_t length = strcspn(directory, ":");
    if (length + strlen(name) + sizeof "./" <= sizeof path) {
      char *end = length ? mempcpy(path, directory, length) : stpcpy(path, ".");
      stpcpy(stpcpy(end, "/"), name);
      file = as_compiler(path);
    }
    directory += length;
    if (!*directory)
      break;
  }
  return file;
}

const char *compiler_name(void) {
  if (!compiler.name)
    compiler.name = getenv("CC");
  return compiler.name && *compiler.name ? compiler.name : "cc";
}

/* The name may be a whole command, such as "ccache gcc-13 -m64". */
static void locate_compiler(void) {
  if (compiler.is_located)
    return;
  compiler.is_located = true;
  char *rest = format_text("%s", compiler_name());
  const char *separators = strchr(rest, ' ') && is_regular_file(rest) ? "" : " \t";
  for (char *word; (word = strsep(&rest, separators));) {
    if (!*word || (!compiler.words.count && is_compiler_launcher(word)))
      continue;
    compiler.is_redirected |= compiler.words.count && !strchr("fmgOWDI", word[1]);
    LIST_ADD(&compiler.words, word);
  }
  if (!compiler.words.count)
    return;
  struct compiler_file file = find_compiler(compiler.words.items[0]);
  compiler.words.items[0] = (char *)file.path;
  compiler.path = file.real_path;
}

void set_compiler(const char *command) {
  memset(&compiler, 0, sizeof compiler);
  compiler.name = command;
  locate_compiler();
  if (!compiler.path)
    fail("--cc %s: there is no such compiler", command);
}

bool compiler_is_clang(void) {
  locate_compiler();
  return compiler.path && strstr(base_name(compiler.path), "clang");
}

/* The path that the compiler prints for a flag such as -print-file-name=X, or NULL. */
static const char *ask_compiler(const char *flag) {
  word_list words = {0};
  for (size_t i = 0; i < compiler.words.count; i++)
    LIST_ADD(&words, compiler.words.items[i]);
  LIST_ADD(&words, format_text("%s", flag));
  LIST_ADD(&words, NULL);
  char *output = output_of(words.items, STDOUT_FILENO);
  if (!output)
    return NULL;
  output[strcspn(output, "\r\n")] = '\0';
  return strchr(output, '/') ? real_path(output) : NULL;
}

static path_list list_directory(const char *path, const char *prefix) {
  path_list found = {0};
  DIR *directory = opendir(path);
  for (const struct dirent *entry; directory && (entry = readdir(directory));)
    if (entry->d_name[0] != '.' && starts_with(entry->d_name, prefix))
      LIST_ADD(&found, format_text("%s/%s", path, entry->d_name));
  if (directory)
    closedir(directory);
  return found;
}

/* The GCCs under `prefix` for this processor, with a version that starts so. */
static path_list installed_gccs(const char *prefix, const char *version) {
  static const char *const parents[] = {"lib/gcc", "lib64/gcc"};
  path_list found = {0};
  for (size_t i = 0; i < COUNT_OF(parents) && !found.count; i++) {
    path_list targets =
        list_directory(format_text("%s/%s", prefix, parents[i]), host_processor.name);
    for (size_t j = 0; j < targets.count; j++) {
      bool is_linux = strstr(base_name(targets.items[j]), "linux");
      path_list versions = is_linux ? list_directory(targets.items[j], version) : (path_list){0};
      for (size_t k = 0; k < versions.count; k++)
        if (is_regular_file(format_text("%s/libgcc.a", versions.items[k])))
          LIST_ADD(&found, versions.items[k]);
    }
  }
  return found;
}

static const char *newest_of(path_list directories) {
  const char *newest = NULL;
  for (size_t i = 0; i < directories.count; i++)
    if (!newest || strverscmp(base_name(directories.items[i]), base_name(newest)) > 0)
      newest = directories.items[i];
  return newest;
}

static const char *compiler_prefix(void) {
  return directory_of(directory_of(compiler.path));
}

static const char *infer_gcc_directory(void) {
  if (compiler_is_clang()) {
    const char *beside = newest_of(installed_gccs(compiler_prefix(), ""));
    return beside ? beside : newest_of(installed_gccs("/usr", ""));
  }
  const char *name = base_name(compiler.path);
  const char *dash = strrchr(name, '-');
  const char *version = dash && isdigit((unsigned char)dash[1]) ? dash + 1 : "";
  bool is_gcc = strstr(name, "gcc") || strstr(name, "g++") || strstr(name, "gfortran");
  path_list candidates = is_gcc ? installed_gccs(compiler_prefix(), version) : (path_list){0};
  return candidates.count == 1 ? candidates.items[0] : NULL;
}

static const char *find_gcc_directory(void) {
  locate_compiler();
  const char *directory = compiler.path && !compiler.is_redirected ? infer_gcc_directory() : NULL;
  if (directory)
    return directory;
  const char *libgcc = compiler.path ? ask_compiler("-print-file-name=libgcc.a") : NULL;
  return libgcc ? directory_of(libgcc) : newest_of(installed_gccs("/usr", ""));
}

const char *gcc_directory(void) {
  if (!compiler.has_gcc_directory)
    compiler.gcc_directory = find_gcc_directory();
  compiler.has_gcc_directory = true;
  return compiler.gcc_directory;
}

unsigned gcc_version_of(const char *path) {
  const char *real = real_path(path);
  return real ? (unsigned)strtoul(base_name(directory_of(real)), NULL, 10) : 0;
}

path_list toolchain_directories(void) {
  path_list directories = {0};
  const char *gcc = gcc_directory();
  if (!gcc || starts_with(gcc, "/usr/lib/gcc/") || starts_with(gcc, "/usr/lib64/gcc/"))
    return directories;
  const char *target = directory_of(gcc);
  const char *prefix = directory_of(directory_of(directory_of(target)));
  LIST_ADD(&directories, gcc);
  LIST_ADD(&directories, format_text("%s/%s/lib64", prefix, base_name(target)));
  LIST_ADD(&directories, format_text("%s/%s/lib", prefix, base_name(target)));
  LIST_ADD(&directories, format_text("%s/lib64", prefix));
  LIST_ADD(&directories, format_text("%s/lib", prefix));
  return directories;
}

static const char *newest_match(const char *pattern) {
  const char *newest = NULL;
  glob_t found;
  if (glob(pattern, 0, NULL, &found) != 0)
    return NULL;
  for (size_t i = 0; i < found.gl_pathc; i++)
    if (!newest || strverscmp(found.gl_pathv[i], newest) > 0)
      newest = format_text("%s", found.gl_pathv[i]);
  globfree(&found);
  return newest;
}

/* clang names a runtime's processor either in the file's name or in its directory's. */
static const char *runtime_under(const char *resources, const char *name, const char *extension) {
  const char *path = newest_match(format_text("%s/lib/linux/libclang_rt.%s-%s%s", resources, name,
                                              host_processor.name, extension));
  return path ? path
              : newest_match(format_text("%s/lib/%s-*linux*/libclang_rt.%s%s", resources,
                                         host_processor.name, name, extension));
}

const char *clang_runtime(const char *name, const char *extension) {
  if (!compiler_is_clang()) {
    const char *path = runtime_under("/usr/lib/llvm-*/lib/clang/*", name, extension);
    return path ? path : runtime_under("/usr/lib*/clang/*", name, extension);
  }
  path_list versions = list_directory(format_text("%s/lib/clang", compiler_prefix()), "");
  const char *resources = versions.count == 1 && !compiler.is_redirected
                              ? versions.items[0]
                              : ask_compiler("-print-resource-dir");
  return resources ? runtime_under(resources, name, extension) : NULL;
}
