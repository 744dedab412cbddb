/* From the inputs as they were typed to the files of the link. */
#include "command.h"
#include "host/processor.h"
#include "line/search.h"
#include "script.h"

#include <elf.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

enum {
  MAX_SCRIPTS = 1024 /* read in one link, which also ends a script that names itself */
};

/* A path, or "-lNAME", with the options that were in force where it stood. */
struct request {
  const char *name;
  uint64_t flags;
  bool archives_only;
  bool is_as_needed;
  unsigned group;
  const char *script; /* that named it, or NULL */
};

typedef LIST(struct request) request_list;

static request_list requests;
static struct request mode;
static request_list saved_modes;
static unsigned group_count;

void note_input(const char *path) {
  mode.name = path;
  LIST_ADD(&requests, mode);
}

/* A script's relative path is tried beside the script, here, and on the search path. */
static const char *locate_in_script(const struct request *request) {
  const char *name = request->name;
  if (name[0] != '/') {
    int directory_length = (int)(base_name(request->script) - request->script);
    const char *beside = format_text("%.*s%s", directory_length, request->script, name);
    if (is_regular_file(beside))
      return beside;
  }
  if (is_regular_file(name))
    return name;
  const char *path = search_library(format_text(":%s", name), false);
  if (!path)
    fail("%s: cannot find %s, which this linker script names", request->script, name);
  return path;
}

static const char *locate(const struct request *request) {
  if (!starts_with(request->name, "-l"))
    return request->script ? locate_in_script(request) : request->name;
  const char *name = request->name + strlen("-l");
  /* A process can have only one C library, and it has it already. */
  bool archives_only = request->archives_only && strcmp(name, "c") != 0;
  const char *path = search_library(name, archives_only);
  if (path)
    return path;
  const char *wanted = name[0] == ':' ? name + 1 : format_text("lib%s.a", name);
  if (name[0] != ':' && !archives_only)
    wanted = format_text("lib%s.so or %s", name, wanted);
  fail("%s%scannot find %s: no %s in the library directories\n  add its directory with -L",
       request->script ? request->script : "", request->script ? ": " : "", request->name, wanted);
}

/* The first bytes of a file, which tell its kind. They are left as zeros for a pipe, which can be
 * read only once, and for an unreadable file, which the library will report. */
union head {
  char text[256];
  Elf64_Ehdr elf;
  uint32_t macho[2]; /* its magic number and cputype */
};

static union head read_head(const char *path) {
  union head head = {0};
  int file = is_regular_file(path) ? open(path, O_RDONLY | O_CLOEXEC) : -1;
  if (file < 0)
    return head;
  if (read(file, head.text, sizeof head.text - 1) < 0)
    head.text[0] = '\0';
  close(file);
  return head;
}

/* Whether it is an object for x86-64 or AArch64, and the host is the other one. */
static bool is_for_other_processor(const union head *head) {
  const uint32_t macho_magic = 0xfeedfacf;
  const uint32_t macho_x86_64 = 0x01000007;
  const uint32_t macho_arm64 = 0x0100000c;
  bool is_on_x86_64 = host_processor.machine == GRAFT_MACHINE_X86_64;
  if (head->macho[0] == macho_magic)
    return head->macho[1] == (is_on_x86_64 ? macho_arm64 : macho_x86_64);
  return starts_with(head->text, ELFMAG) &&
         head->elf.e_machine == (is_on_x86_64 ? EM_AARCH64 : EM_X86_64);
}

/* `pending` is a stack, so the script's first input goes on last. */
static void push_script(const struct command *command, request_list *pending,
                        const struct request *request, const char *path) {
  static unsigned scripts_read;
  if (++scripts_read > MAX_SCRIPTS)
    fail("%s: there are more than %d linker scripts\n  does one name itself?", path, MAX_SCRIPTS);
  script_inputs inputs = read_script(path);
  unsigned group = request->group ? request->group : ++group_count;
  for (size_t i = inputs.count; i-- > 0;) {
    /* This archive has atexit and a few like it, which libgraft supplies to each module itself. */
    if (strcmp(base_name(inputs.items[i].name), "libc_nonshared.a") == 0)
      continue;
    struct request named = *request;
    named.name = inputs.items[i].name;
    named.script = path;
    named.group = group;
    /* libm.so lists this one, which runtimes.c opens only for the names that it has. */
    if (!command->has_ld_line && inputs.items[i].is_as_needed &&
        strcmp(base_name(named.name), "libmvec.so.1") == 0)
      continue;
    named.is_as_needed |= inputs.items[i].is_as_needed;
    LIST_ADD(pending, named);
  }
}

/* ld looks at an as-needed library only in its place. Like an archive, graft goes back to it for a
 * symbol that nothing else defines, unless it stands in for ld. */
static uint64_t as_needed_flags(const struct command *command) {
  return command->has_ld_line ? GRAFT_INPUT_AS_NEEDED
                              : GRAFT_INPUT_AS_NEEDED | GRAFT_INPUT_FALLBACK;
}

/* Searching again can find something only if the group has two files that are not libraries. */
static void mark_ends_of_groups(input_file_list *files) {
  size_t linked_files = 0;
  for (size_t i = 0; i < files->count; i++) {
    struct input_file *file = &files->items[i];
    linked_files += !file->is_shared_library;
    if (i + 1 < files->count && file[1].group == file->group)
      continue;
    if (file->group && linked_files > 1)
      file->flags |= GRAFT_INPUT_ENDS_GROUP;
    linked_files = 0;
  }
}

const char *find_inputs(struct command *command) {
  request_list pending = {0};
  for (size_t i = requests.count; i-- > 0;)
    LIST_ADD(&pending, requests.items[i]);
  while (pending.count) {
    struct request request = pending.items[--pending.count];
    const char *path = locate(&request);
    union head head = read_head(path);
    if (looks_like_script(head.text)) {
      push_script(command, &pending, &request, path);
      continue;
    }
    if (starts_with(head.text, ELFMAG) && head.elf.e_machine == EM_BPF)
      command->machine = GRAFT_MACHINE_BPF;
    if (only_shows_the_graph(command) && is_for_other_processor(&head))
      command->is_foreign = true;
    bool is_shared_library = starts_with(head.text, ELFMAG) && head.elf.e_type == ET_DYN;
    if (is_shared_library && request.is_as_needed)
      request.flags |= as_needed_flags(command);
    LIST_ADD(&command->files,
             (struct input_file){path, request.flags, is_shared_library, request.group});
  }
  if (!command->files.count)
    fail_misused(command->verb == VERB_WHY ? "'graft why' needs a symbol, then the inputs"
                                           : "no input files");
  mark_ends_of_groups(&command->files);
  return command->files.items[0].path;
}

static void add_files(struct command *command, graft_link *link) {
  for (size_t i = 0; i < command->files.count; i++)
    graft_link_add_file(link, command->files.items[i].path, command->files.items[i].flags);
}

static void note_library(struct command *command, const char *name) {
  note_input(format_text("-l%s", name));
}

static void note_directory(struct command *command, const char *directory) {
  add_search_directory(directory);
}

static void prefer_archives(struct command *command, const char *value) {
  mode.archives_only = true;
}

static void prefer_shared(struct command *command, const char *value) {
  mode.archives_only = false;
}

static void start_whole_archives(struct command *command, const char *value) {
  mode.flags |= GRAFT_INPUT_WHOLE_ARCHIVE;
}

static void end_whole_archives(struct command *command, const char *value) {
  mode.flags &= ~(uint64_t)GRAFT_INPUT_WHOLE_ARCHIVE;
}

static void start_as_needed(struct command *command, const char *value) {
  mode.is_as_needed = true;
}

static void end_as_needed(struct command *command, const char *value) {
  mode.is_as_needed = false;
}

static void start_group(struct command *command, const char *value) {
  mode.group = ++group_count;
}

static void end_group(struct command *command, const char *value) {
  mode.group = 0;
}

static void save_mode(struct command *command, const char *value) {
  LIST_ADD(&saved_modes, mode);
}

static void restore_mode(struct command *command, const char *value) {
  if (!saved_modes.count)
    fail_misused("--pop-state has no --push-state before it");
  unsigned group = mode.group;
  mode = saved_modes.items[--saved_modes.count];
  mode.group = group;
}

static void set_abi(struct command *command, const char *abi) {
  if (strcmp(abi, "host") == 0)
    mode.flags |= GRAFT_INPUT_HOST_ABI;
  else if (strcmp(abi, "darwin") == 0)
    mode.flags &= ~(uint64_t)GRAFT_INPUT_HOST_ABI;
  else
    fail_misused("--abi is darwin or host, not '%s'", abi);
}

static const struct option_spec options[] = {
    {"-l", NULL, "NAME", ALL_VERBS, note_library,
     "link libNAME.so or libNAME.a; -l:FILE for any name"},
    {"-L", NULL, "DIR", ALL_VERBS, note_directory, "search DIR first, for every -l"},
    {"-Bstatic", NULL, NULL, ALL_VERBS, prefer_archives, "each -l after this finds only archives"},
    {"-Bdynamic", NULL, NULL, ALL_VERBS, prefer_shared, "end -Bstatic"},
    {"--whole-archive", NULL, NULL, ALL_VERBS, start_whole_archives,
     "link every member of the archives after this"},
    {"--no-whole-archive", NULL, NULL, ALL_VERBS, end_whole_archives, "end --whole-archive"},
    {"--as-needed", NULL, NULL, ALL_VERBS, start_as_needed,
     "load a shared library after this only if it defines\na symbol that is needed"},
    {"--no-as-needed", NULL, NULL, ALL_VERBS, end_as_needed, "end --as-needed"},
    {"--abi", NULL, "darwin|host", ALL_VERBS, set_abi,
     "the headers that the Mach-O inputs after this were\ncompiled against (default: darwin)"},
    {"--push-state", NULL, NULL, ALL_VERBS, save_mode, "save the four settings above"},
    {"--pop-state", NULL, NULL, ALL_VERBS, restore_mode, "restore them"},
    {"--start-group", NULL, NULL, ALL_VERBS, start_group,
     "search the archives up to --end-group again there,\nbefore any later input"},
    {"--end-group", NULL, NULL, ALL_VERBS, end_group, "end --start-group"},
    {"-pie", "-no-pie", NULL, ALL_VERBS, NULL, "ignored"},
    {"-pthread", NULL, NULL, ALL_VERBS, NULL, "ignored: threads are part of libc"},
    {0},
};

const struct feature inputs_feature = {.title = "Inputs", .options = options, .prepare = add_files};
