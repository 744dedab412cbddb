/* From the line that the compiler would give to ld, to the record of the link. */
#include "launcher/launcher.h"
#include "line/foreign_flags.h"

#include <errno.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static struct link_step *current;
static const char *foreign_linker_flag; /* one that GNU ld would reject, or NULL */

/* Symbolic links are left as they are, so that a rebuilt library is found under the same name. */
static char *absolute_path(const char *path) {
  static const char *here;
  if (!here)
    here = real_path(".");
  if (!here)
    fail("cannot find the working directory: %s", strerror(errno));
  return path[0] == '/' ? format_text("%s", path) : format_text("%s/%s", here, path);
}

void add_stamp(struct link_step *step, const char *path) {
  struct file_stamp stamp;
  if (!is_regular_file(path) || !stamp_file(absolute_path(path), &stamp))
    fail("%s is missing, or is not a regular file", path);
  LIST_ADD(&step->record.stamps, stamp);
}

/* ---- Options ---- */

static void record_option(const struct parsed_option *option) {
  LIST_ADD(&current->record.options, format_text("%s", option->own->name));
  if (!option->value)
    return;
  bool is_file = strcmp(option->own->value, "FILE") == 0;
  if (is_file)
    add_stamp(current, option->value);
  LIST_ADD(&current->record.options,
           is_file ? absolute_path(option->value) : format_text("%s", option->value));
}

static bool filter_own(const struct parsed_option *option) {
  static const char *const for_finding_inputs[] = {"-l",
                                                   "-L",
                                                   "-Bstatic",
                                                   "-Bdynamic",
                                                   "--whole-archive",
                                                   "--no-whole-archive",
                                                   "--as-needed",
                                                   "--no-as-needed",
                                                   "--push-state",
                                                   "--pop-state",
                                                   "--start-group",
                                                   "--end-group",
                                                   NULL};
  static const char *const for_the_link[] = {"--undefined",
                                             "--gc-sections",
                                             "--no-gc-sections",
                                             "--exec-stack",
                                             "--wrap",
                                             "--defsym",
                                             "--allow-multiple-definition",
                                             "--export-dynamic",
                                             "--no-export-dynamic",
                                             "--export-dynamic-symbol",
                                             "--dynamic-list",
                                             "--version-script",
                                             "--exclude-libs",
                                             NULL};
  const char *name = option->own->name;
  if (is_among(name, for_finding_inputs))
    return true;
  if (is_among(name, for_the_link)) {
    record_option(option);
    return true;
  }
  if (strcmp(name, "--output") == 0)
    current->output = option->value;
  else if (ends_with(name, "-threads"))
    foreign_linker_flag = name;
  else if (strcmp(name, "-pie") == 0)
    current->is_pie = strcmp(option->name, "-pie") == 0;
  else if (strcmp(name, "-rpath") == 0 && !is_regular_file(option->value))
    current->run_path =
        current->run_path ? format_text("%s:%s", current->run_path, option->value) : option->value;
  else
    fail("the link has %s", option->name);
  return false;
}

static bool filter_foreign(const struct parsed_option *option) {
  const char *name = option->name + strspn(option->name, "-");
  if (option->foreign->needs_real_linker)
    fail("the link has %s", option->name);
  if (option->foreign->is_not_gnu)
    foreign_linker_flag = option->name;
  if (starts_with(name, "dynamic-linker") || name[0] == 'I')
    current->interpreter = option->value;
  else if (starts_with(name, "dependency-file"))
    current->dependency_file = option->value;
  else if (starts_with(name, "fuse-ld="))
    current->is_gnu_ld = strcmp(option->value, "bfd") == 0;
  return true;
}

static bool filter_option(struct command *command, const struct parsed_option *option) {
  return option->own ? filter_own(option) : filter_foreign(option);
}

static int find_own_interpreter(struct dl_phdr_info *self, size_t size, void *path) {
  for (size_t i = 0; i < self->dlpi_phnum; i++)
    if (self->dlpi_phdr[i].p_type == PT_INTERP)
      *(const char **)path = (const char *)(self->dlpi_addr + self->dlpi_phdr[i].p_vaddr);
  return 1;
}

static void check_interpreter(const char *interpreter) {
  const char *own = "";
  dl_iterate_phdr(find_own_interpreter, (void *)&own);
  if (!interpreter)
    fail("the link is static");
  if (strcmp(interpreter, own) != 0)
    fail("the program is for the dynamic loader %s, and graft is for %s", interpreter, own);
}

/* ---- Files ---- */

/* A configure script reads what it has linked, or runs it after deleting the objects. */
static void refuse_probe(const char *output) {
  static const char *const names[] = {"conftest", "cmTC_", "sanitycheck"};
  static const char *const folders[] = {"/CMakeFiles/", "/meson-private/", "/.conf_check_"};
  bool is_probe = false;
  for (size_t i = 0; i < COUNT_OF(names); i++)
    is_probe |= starts_with(base_name(output), names[i]);
  for (size_t i = 0; i < COUNT_OF(folders); i++)
    is_probe |= strstr(output, folders[i]) != NULL;
  if (is_probe)
    fail("%s is a build system's probe", output);
}

static void check_output(const char *output) {
  struct stat status;
  refuse_probe(output);
  if (stat(output, &status) == 0 && !S_ISREG(status.st_mode))
    fail("%s is not a regular file", output);
}

/* Such a file is probably deleted as soon as the link step ends. A whole project in a folder of its
 * own under /tmp is not temporary in that sense, and nor is a file beside the output. */
static bool is_temporary(const char *path, const char *output) {
  const char *variable = getenv("TMPDIR");
  const char *const folders[] = {"/tmp", "/var/tmp", variable ? variable : "/tmp"};
  if (ends_with(path, ".rcgu.o") || strstr(path, "/go-link-") || starts_with(path, "/proc/") ||
      starts_with(path, "/dev/fd/"))
    return true;
  const char *folder = directory_of(path);
  size_t length = strlen(folder);
  for (size_t i = 0; i < COUNT_OF(folders); i++)
    if (starts_with(folders[i], folder) && !folders[i][length + strspn(folders[i] + length, "/")])
      return strcmp(folder, directory_of(output)) != 0;
  return false;
}

bool is_sanitizer_runtime(const char *path) {
  static const char *const prefixes[] = {
      "libasan.",          "libtsan.",          "liblsan.",        "libhwasan.",
      "libclang_rt.asan-", "libclang_rt.asan.", "libclang_rt.tsan"};
  for (size_t i = 0; i < COUNT_OF(prefixes); i++)
    if (starts_with(base_name(path), prefixes[i]))
      return true;
  return false;
}

/* Of clang's archives, these few are ordinary code. The rest replace parts of the C library. */
static bool needs_real_executable(const struct input_file *file) {
  static const char *const ordinary[] = {"builtins", "profile", "asan_static", "asan-preinit"};
  const char *name = base_name(file->path);
  if (file->is_shared_library)
    return starts_with(name, "libhwasan.") || starts_with(name, "libclang_rt.hwasan");
  if (!starts_with(name, "libclang_rt."))
    return is_sanitizer_runtime(name) || strcmp(name, "libc.a") == 0;
  for (size_t i = 0; i < COUNT_OF(ordinary); i++)
    if (starts_with(name + strlen("libclang_rt."), ordinary[i]))
      return false;
  return true;
}

/* graft does the work of the C library's start-up files itself. */
static void keep_files(struct command *command, struct link_step *step) {
  static const char *const entries[] = {"crt1.o", "Scrt1.o", NULL};
  static const char *const frames[] = {"crti.o",   "crtn.o",    "crtbegin.o", "crtbeginS.o",
                                       "crtend.o", "crtendS.o", NULL};
  bool has_entry = false;
  bool has_libgcc = false;
  /* After an as-needed library, graft opens each library only when it reaches it, as ld does.
   * Before one, a library's needs would pull members from the archives ahead of it. Nothing is
   * needed yet, so this entry has no other effect. */
  LIST_ADD(&step->record.files, (struct input_file){step->interpreter, GRAFT_INPUT_AS_NEEDED,
                                                    .is_shared_library = true});
  for (size_t i = 0; i < command->files.count; i++) {
    struct input_file file = command->files.items[i];
    const char *name = base_name(file.path);
    bool is_libgcc = strcmp(name, "libgcc.a") == 0 && !(file.flags & GRAFT_INPUT_WHOLE_ARCHIVE);
    has_entry |= is_among(name, entries);
    if (is_among(name, entries) || is_among(name, frames) || starts_with(name, "clang_rt.crt") ||
        (is_libgcc && has_libgcc))
      continue;
    has_libgcc |= is_libgcc;
    if (is_libgcc)
      file.flags |= GRAFT_INPUT_FALLBACK; /* its index is long, and it is seldom needed */
    file.path = absolute_path(file.path);
    if (needs_real_executable(&file))
      fail("%s must be part of an executable's file", file.path);
    if (is_temporary(file.path, step->output))
      fail("%s looks temporary", file.path);
    /* A native program uses a shared library as it is when the program starts. */
    if (!file.is_shared_library)
      add_stamp(step, file.path);
    LIST_ADD(&step->record.files, file);
  }
  if (!has_entry)
    fail("the link has start-up files of its own");
  command->files = step->record.files;
}

void read_ld_line(char **words, struct command *command, struct link_step *step) {
  const char *linker = base_name(words[0]);
  step->output = "a.out";
  step->is_gnu_ld = !strstr(linker, "lld") && !strstr(linker, "mold") && !strstr(linker, "gold");
  current = step;
  command->has_ld_line = true;
  words[0] = format_text("--no-export-dynamic"); /* which is ld's default, but not graft's */
  parse_arguments(command, words, filter_option);
  if (foreign_linker_flag && step->is_gnu_ld)
    fail("GNU ld does not have %s", foreign_linker_flag);
  if (!step->run_path && getenv("LD_RUN_PATH") && *getenv("LD_RUN_PATH"))
    step->run_path = getenv("LD_RUN_PATH");
  check_interpreter(step->interpreter);
  step->output_as_named = step->output;
  step->output = absolute_path(step->output);
  check_output(step->output);
  find_inputs(command);
  if (!is_for_this_process(command))
    fail("the objects are for another processor");
  keep_files(command, step);
}
