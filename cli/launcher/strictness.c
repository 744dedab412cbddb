/* graft accepts some links that ld refuses. A build must not come to depend on that, so these
 * passes find such links, and leave them to ld. */
#include "launcher/elf_file.h"
#include "launcher/launcher.h"

#include <ar.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* The link's other roots are what its shared libraries need. */
static bool is_named_by_option(const struct link_step *step, const char *symbol) {
  const word_list *words = &step->record.options;
  for (size_t i = 0; i + 1 < words->count; i++) {
    const char *value = words->items[i + 1];
    if ((strcmp(words->items[i], "--undefined") == 0 && strcmp(value, symbol) == 0) ||
        (strcmp(words->items[i], "--defsym") == 0 && strstr(value, symbol)))
      return true;
  }
  return strcmp(symbol, "main") == 0;
}

/* ---- The order of archives ---- */

static bool is_pulled_by_library(const graft_graph *graph, const struct link_step *step,
                                 const graft_object_info *object) {
  graft_symbol_info symbol = {.size = sizeof symbol};
  return object->pulled_by == GRAFT_NONE &&
         graft_graph_get_symbol(graph, object->pulled_for, &symbol) &&
         !is_named_by_option(step, symbol.name);
}

/* The member's name, with its closing parenthesis, if the object is one of this archive. */
static const char *member_in(const char *object, const struct input_file *file) {
  size_t length = strlen(file->path);
  return starts_with(object, file->path) && object[length] == '(' ? object + length + 1 : NULL;
}

static bool comes_from(const char *object, const struct input_file *file) {
  return strcmp(object, file->path) == 0 || member_in(object, file);
}

/* The index of the file that an object came from: the first from `start` on, if there is one. */
static size_t find_source(const input_file_list *files, size_t start, const char *object) {
  for (size_t i = 0; i < files->count; i++) {
    size_t index = (start + i) % files->count;
    if (comes_from(object, &files->items[index]))
      return index;
  }
  fail("cannot tell which input %s came from", object);
}

static bool is_thin_archive(const char *path) {
  char magic[sizeof "!<thin>"] = "";
  int file = open(path, O_RDONLY | O_CLOEXEC);
  bool is_read = file >= 0 && read(file, magic, sizeof magic - 1) > 0;
  if (file >= 0)
    close(file);
  return is_read && strcmp(magic, "!<thin>") == 0;
}

static void stamp_thin_member(struct link_step *step, const char *archive, const char *member) {
  const char *path = copy_text(member, strlen(member) - strlen(")"));
  add_stamp(step, path[0] == '/' ? path : format_text("%s/%s", directory_of(archive), path));
}

/* ld goes back to such a library too, and graft does not. */
static bool follows_as_needed_library(const input_file_list *files, size_t index) {
  for (unsigned group = files->items[index].group; index-- && files->items[index].group == group;)
    if (files->items[index].flags & GRAFT_INPUT_AS_NEEDED)
      return true;
  return false;
}

/* May also say so for a name that only ends another. */
static bool index_may_have(const char *path, const char *symbol) {
  struct span archive = map_file(path);
  struct span header = slice(archive, SARMAG, sizeof(struct ar_hdr));
  if (!header.size || !starts_with(archive.data, "!<"))
    return false;
  const char *size =
      copy_text(header.data + offsetof(struct ar_hdr, ar_size), sizeof((struct ar_hdr){0}.ar_size));
  struct span index = slice(archive, SARMAG + header.size, strtoull(size, NULL, 10));
  return index.size && memmem(index.data, index.size, symbol, strlen(symbol) + 1);
}

/* Going over a group again, ld takes a symbol from the first archive that has it, and graft from
 * the last. */
static bool is_in_earlier_archive(const graft_graph *graph, const input_file_list *files,
                                  size_t index, const graft_object_info *object) {
  const struct input_file *own = &files->items[index];
  graft_symbol_info symbol = {.size = sizeof symbol};
  if (!own->group || !graft_graph_get_symbol(graph, object->pulled_for, &symbol))
    return false;
  while (index-- && files->items[index].group == own->group)
    if (!files->items[index].is_shared_library &&
        strcmp(files->items[index].path, own->path) != 0 &&
        index_may_have(files->items[index].path, symbol.name))
      return true;
  return false;
}

/* Objects are numbered as they were read, so one that comes from an earlier input than the object
 * before it shows that graft went back to an archive. ld does that only within a group. */
static void check_objects(const graft_graph *graph, struct link_step *step) {
  const input_file_list *files = &step->record.files;
  size_t reached = 0;
  size_t last = files->count;
  bool is_thin = false;
  graft_object_info object = {.size = sizeof object};
  for (graft_object i = 0; graft_graph_get_object(graph, i, &object); i++) {
    size_t source = find_source(files, reached, object.name);
    const struct input_file *file = &files->items[source];
    const char *member = member_in(object.name, file);
    if (member && source != last)
      is_thin = is_thin_archive(file->path);
    if (member && is_thin)
      stamp_thin_member(step, file->path, member);
    last = source;
    if (file->flags & GRAFT_INPUT_FALLBACK)
      continue;
    bool is_in_group = file->group && file->group == files->items[reached].group;
    if (source < reached && !is_in_group && step->is_gnu_ld)
      fail("%s is needed only after its place on the line", object.name);
    if (source < reached && is_in_group && follows_as_needed_library(files, source))
      fail("ld might take an as-needed library of the group in place of %s", object.name);
    if (is_in_earlier_archive(graph, files, source, &object))
      fail("ld might take a member of an earlier archive in place of %s", object.name);
    /* The graph does not say where on the line that library stood. */
    if (step->is_gnu_ld && is_pulled_by_library(graph, step, &object))
      fail("%s is needed by a shared library, which may come after it", object.name);
    reached = source > reached ? source : reached;
  }
}

/* ---- Symbols ---- */

struct range {
  uintptr_t start, end;
  const char *path;
};

/* The libraries that were loaded only because others need them. */
struct indirect_libraries {
  LIST(uintptr_t) named; /* the load addresses of those that are inputs */
  LIST(struct range) ranges;
};

static int note_if_indirect(struct dl_phdr_info *library, size_t size, void *context) {
  struct indirect_libraries *indirect = context;
  for (size_t i = 0; i < indirect->named.count; i++)
    if (indirect->named.items[i] == library->dlpi_addr)
      return 0;
  /* The launcher itself and the vDSO have no path. */
  for (size_t i = 0; strchr(library->dlpi_name, '/') && i < library->dlpi_phnum; i++) {
    uintptr_t start = library->dlpi_addr + library->dlpi_phdr[i].p_vaddr;
    if (library->dlpi_phdr[i].p_type == PT_LOAD)
      LIST_ADD(&indirect->ranges,
               (struct range){start, start + library->dlpi_phdr[i].p_memsz, library->dlpi_name});
  }
  return 0;
}

static struct indirect_libraries find_indirect_libraries(const input_file_list *files) {
  struct indirect_libraries indirect = {0};
  for (size_t i = 0; i < files->count; i++) {
    const struct input_file *file = &files->items[i];
    void *library = file->is_shared_library ? dlopen(file->path, RTLD_LAZY | RTLD_NOLOAD) : NULL;
    struct link_map *map;
    if (library && dlinfo(library, RTLD_DI_LINKMAP, (void *)&map) == 0)
      LIST_ADD(&indirect.named, map->l_addr);
  }
  dl_iterate_phdr(note_if_indirect, &indirect);
  return indirect;
}

/* ld calls the second case "DSO missing from command line". */
static void check_import(const struct indirect_libraries *indirect,
                         const graft_symbol_info *symbol) {
  if (symbol->flags & GRAFT_SYMBOL_HIDDEN)
    fail("'%s' is hidden, and only a shared library defines it", symbol->name);
  if (symbol->flags & (GRAFT_SYMBOL_WEAK | GRAFT_SYMBOL_THREAD_LOCAL))
    return;
  for (size_t i = 0; i < indirect->ranges.count; i++) {
    const struct range *range = &indirect->ranges.items[i];
    if (symbol->address >= range->start && symbol->address < range->end)
      fail("'%s' is in %s, which is not on the line", symbol->name, range->path);
  }
}

static void check_symbols(const graft_graph *graph, const struct link_step *step) {
  enum {
    HIDDEN_ROOT = GRAFT_SYMBOL_HIDDEN | GRAFT_SYMBOL_ROOT
  };
  struct indirect_libraries indirect = find_indirect_libraries(&step->record.files);
  graft_symbol_info symbol = {.size = sizeof symbol};
  for (graft_symbol i = 0; graft_graph_get_symbol(graph, i, &symbol); i++) {
    if (symbol.kind == GRAFT_SYMBOL_IMPORTED && (symbol.flags & HIDDEN_ROOT) != GRAFT_SYMBOL_ROOT)
      check_import(&indirect, &symbol);
    else if (symbol.kind == GRAFT_SYMBOL_DEFINED && (symbol.flags & HIDDEN_ROOT) == HIDDEN_ROOT &&
             !is_named_by_option(step, symbol.name))
      fail("a shared library needs '%s', which is hidden", symbol.name);
  }
}

static bool check_resolution(graft_graph *graph, void *step) {
  check_objects(graph, step);
  check_symbols(graph, step);
  return true;
}

/* ---- Position independence ---- */

/* graft puts code in the lowest 4 GB only for the sake of 32-bit addresses, which no PIE can have.
 */
static bool check_position_independent(graft_graph *graph, void *unused) {
  graft_section_info section = {.size = sizeof section};
  for (graft_section i = 0; graft_graph_get_section(graph, i, &section); i++)
    if (section.protection == GRAFT_CODE && section.length && section.address <= UINT32_MAX)
      fail("an object is not position-independent, and the link is for a PIE");
  return true;
}

void check_as_ld(struct command *command, struct link_step *step, graft_link *link) {
  graft_link_add_pass(link, GRAFT_PRE_PRUNE, check_resolution, step);
  if (step->is_pie)
    graft_link_add_pass(link, GRAFT_POST_ALLOCATION, check_position_independent, NULL);
}
