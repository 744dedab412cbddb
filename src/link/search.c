/* Pulling members out of archives.
 *
 * Which members a link gets, and their order, decide which definition wins and when constructors
 * run, so the search follows GNU ld: sweep an archive's index, reading each member that defines a
 * symbol needed at that moment, until a sweep reads nothing. Real sweeps can take quadratic time;
 * here a heap holds only the needed entries, in the order in which the sweeps would meet them.
 * Unlike ld, graft then goes back to earlier archives for whatever is still needed. */
#include "format/archive.h"
#include "format/elf/elf.h"
#include "format/format.h"
#include "format/macho/macho.h"
#include "link/steps.h"

enum {
  MEMBER_SPACING = 32
}; /* no two member headers start within this many bytes */

struct source {
  struct archive archive;
  uint64_t flags;
  uint8_t *was_read;        /* a bit for each MEMBER_SPACING bytes */
  uint64_t allowance;       /* for the members that are read, and those that are only looked into */
  struct name_table **data; /* NULL until a common is met; then a place for each MEMBER_SPACING */
};

/* One entry of an index. */
struct offer {
  uint64_t member;
  uint32_t source;
  uint32_t name;
  uint32_t rival; /* chains the index's other entries of that name, last first, to its first */
};

struct archive_search {
  VECTOR(struct source) sources;
  VECTOR(struct offer) offers;
  VECTOR(uint64_t) due;         /* a min-heap of sweep << 32 | offer */
  struct name_table paths;      /* that thin archives have led to */
  VECTOR(struct archive) files; /* by index in `paths`; only `bytes` is set unless it is nested */
  uint32_t libraries_before; /* shared libraries among this many inputs come before the archive */
};

static bool heap_push(struct link *link, uint64_t key) {
  struct archive_search *search = link->search;
  if (!VECTOR_PUSH(link->graph.arena, &search->due, key))
    return false;
  uint64_t *keys = search->due.items;
  uint32_t at = search->due.count - 1;
  for (; at && keys[(at - 1) / 2] > key; at = (at - 1) / 2)
    keys[at] = keys[(at - 1) / 2];
  keys[at] = key;
  return true;
}

static uint64_t heap_pop(struct archive_search *search) {
  uint64_t *keys = search->due.items;
  uint64_t least = keys[0];
  uint32_t count = --search->due.count;
  uint32_t at = 0;
  for (uint32_t child = 1; child < count; at = child, child = 2 * at + 1) {
    if (child + 1 < count && keys[child + 1] < keys[child])
      child++;
    if (keys[count] <= keys[child])
      break;
    keys[at] = keys[child];
  }
  keys[at] = keys[count];
  return least;
}

/* An index may lead to one file any number of times. */
static struct archive *read_once(struct link *link, const char *path) {
  struct archive_search *search = link->search;
  struct archive file = {0};
  uint32_t index = names_enter(&search->paths, link->graph.arena, name_of(path));
  if (index == search->files.count && !(link->read_file(link, path, &file.bytes) &&
                                        VECTOR_PUSH(link->graph.arena, &search->files, file)))
    return NULL;
  return index == GRAFT_NONE ? NULL : &search->files.items[index];
}

/* A thin archive's paths are relative to its own folder. */
static bool read_thin_member(struct link *link, const struct archive *archive,
                             struct archive_member *member) {
  const char *slash = strrchr(archive->name, '/');
  int folder =
      slash && !bytes_start_with(member->name, "/", 1) ? (int)(slash + 1 - archive->name) : 0;
  const char *path = arena_format(link->graph.arena, "%.*s%.*s", folder, archive->name,
                                  (int)member->name.size, (const char *)member->name.data);
  struct archive *file = path ? read_once(link, path) : NULL;
  if (!file)
    return error_hint(&link->graph.error, "it is a member of the thin archive %s", archive->name);
  member->content = file->bytes;
  if (!member->nested)
    return true;
  uint64_t next = member->next;
  if ((!file->name && !archive_open(file, &link->graph, path, file->bytes)) ||
      !archive_member_at(file, member->nested, member))
    return false;
  member->next = next;
  return true;
}

static bool open_member(struct link *link, const struct archive *archive, uint64_t offset,
                        struct archive_member *member) {
  return archive_member_at(archive, offset, member) &&
         (!archive->is_thin || read_thin_member(link, archive, member));
}

static bool read_member(struct link *link, const struct source *source,
                        const struct archive_member *member, graft_symbol pulled_for,
                        graft_object pulled_by) {
  size_t archive_length = strlen(source->archive.name);
  char *name = arena_alloc(link->graph.arena, archive_length + member->name.size + sizeof "()");
  if (!name)
    return false;
  char *end = mempcpy(name, source->archive.name, archive_length);
  *end++ = '(';
  memcpy(mempcpy(end, member->name.data, member->name.size), ")", sizeof ")");
  return format_read_object(&link->graph,
                            (struct object){
                                .name = name,
                                .bytes = member->content,
                                .pulled_for = pulled_for,
                                .pulled_by = pulled_by,
                                .wants_darwin_abi = !(source->flags & GRAFT_INPUT_HOST_ABI),
                            });
}

static bool read_whole_archive(struct link *link, const struct source *source) {
  struct archive_member member;
  for (uint64_t at = source->archive.first_member; at < source->archive.bytes.size;
       at = member.next) {
    if (!open_member(link, &source->archive, at, &member))
      return false;
    /* A Rust library keeps its metadata beside its objects. */
    if (!bytes_start_with(member.name, "lib.rmeta", 9) &&
        !read_member(link, source, &member, GRAFT_NONE, GRAFT_NONE))
      return false;
  }
  return true;
}

static bool is_in_earlier_library(struct link *link, const char *name) {
  if (link->is_defined_outside && link->is_defined_outside(link, name))
    return true;
  for (uint32_t i = 0; i < link->search->libraries_before; i++) {
    const struct input *input = &link->inputs.items[i];
    if (input->library && input->library_defines(input->library, name))
      return true;
  }
  return false;
}

/* The names that a member defines as data. They are kept, since it may offer many commons. */
static const struct name_table *data_in(struct arena *arena, struct source *source, uint64_t offset,
                                        const struct archive_member *member) {
  if (!source->data)
    source->data = arena_array(arena, source->archive.bytes.size / MEMBER_SPACING + 1,
                               sizeof *source->data, 0);
  if (!source->data)
    return NULL;
  struct name_table **names = &source->data[offset / MEMBER_SPACING];
  if (*names)
    return *names;
  *names = arena_array(arena, 1, sizeof **names, 0);
  bool is_listed = *names && archive_count_member(&source->archive, member, &source->allowance) &&
                   elf_list_data(member->content, arena, *names);
  return is_listed ? *names : NULL;
}

/* Reads the offer's member if its symbol is still needed. */
static bool take_offer(struct link *link, uint32_t index) {
  const graft_graph *graph = &link->graph;
  struct offer offer = link->search->offers.items[index];
  struct source *source = &link->search->sources.items[offer.source];
  const struct name_entry *entry = &graph->names.entries.items[offer.name];
  uint8_t kind = graph->symbols.items[entry->symbol].kind;
  uint8_t *mark = &source->was_read[offer.member / MEMBER_SPACING / 8];
  uint8_t bit = (uint8_t)(1 << offer.member / MEMBER_SPACING % 8);
  if ((kind != GRAFT_SYMBOL_UNDEFINED && kind != SYMBOL_COMMON) || (*mark & bit) ||
      is_in_earlier_library(link, entry->name.text))
    return true;
  struct archive_member member;
  if (!open_member(link, &source->archive, offer.member, &member))
    return false;
  /* A common gives way to initialised data, such as Fortran's BLOCK DATA. */
  if (kind == SYMBOL_COMMON) {
    const struct name_table *data = data_in(graph->arena, source, offer.member, &member);
    if (!data || names_find(data, entry->name) == GRAFT_NONE)
      return data != NULL;
  }
  *mark |= bit;
  return archive_count_member(&source->archive, &member, &source->allowance) &&
         read_member(link, source, &member, entry->symbol, entry->object);
}

/* Mach-O spells a C name with an underscore, and so does the index. Opening members costs, so in a
 * GNU index other names are passed over once a member has proved not to be Mach-O. A fallback is
 * seldom needed for more than a member or two, so there all of the rest are passed over. */
static bool strip_macho_prefixes(struct link *link, const struct archive *archive,
                                 struct archive_symbol *symbols, uint32_t count, bool is_fallback) {
  uint64_t last_member = 0;
  bool is_macho = true;
  for (uint32_t i = 0; i < count; i++) {
    if (!is_macho && !archive->index_is_bsd) {
      if (is_fallback)
        break;
      if (symbols[i].name[0] != '_')
        continue;
    }
    if (symbols[i].member != last_member) {
      struct archive_member member;
      last_member = symbols[i].member;
      if (!open_member(link, archive, last_member, &member))
        return false;
      is_macho = macho_has_magic(member.content);
    }
    if (is_macho && !(symbols[i].name = macho_global_name(link->graph.arena, symbols[i].name)))
      return false;
  }
  return true;
}

static bool has_versions(const struct archive_symbol *symbols, uint32_t count) {
  for (uint32_t i = 0; i < count; i++)
    if (strchr(symbols[i].name, '@'))
      return true;
  return false;
}

/* A member that defines name@@VERSION answers both name and name@VERSION. */
static bool spell_out_default_versions(struct arena *arena, struct archive_symbol **symbols,
                                       uint32_t *count) {
  if (!has_versions(*symbols, *count))
    return true;
  VECTOR(struct archive_symbol) all = {0};
  for (struct archive_symbol *symbol = *symbols; symbol < *symbols + *count; symbol++) {
    const char *version = strstr(symbol->name, "@@");
    if (version) {
      const char *plain = arena_string(arena, symbol->name, (size_t)(version - symbol->name));
      symbol->name = plain ? arena_format(arena, "%s%s", plain, version + 1) : NULL;
      if (!symbol->name ||
          !VECTOR_PUSH(arena, &all, (struct archive_symbol){plain, symbol->member}))
        return false;
    }
    if (!VECTOR_PUSH(arena, &all, *symbol))
      return false;
  }
  *symbols = all.items;
  *count = all.count;
  return true;
}

/* Enters the newest source's index, and schedules the entries that are needed already. */
static bool add_offers(struct link *link, const struct archive *archive, uint64_t flags) {
  graft_graph *graph = &link->graph;
  struct archive_search *search = link->search;
  uint32_t first = search->offers.count;
  uint32_t count;
  struct archive_symbol *symbols = archive_read_index(archive, &count);
  if (!symbols ||
      !strip_macho_prefixes(link, archive, symbols, count, flags & GRAFT_INPUT_FALLBACK) ||
      !spell_out_default_versions(graph->arena, &symbols, &count) ||
      !names_reserve(&graph->names, graph->arena, count) ||
      !VECTOR_RESERVE(graph->arena, &search->offers, count))
    return false;
  for (uint32_t i = 0; i < count; i++) {
    uint32_t name = names_enter(&graph->names, graph->arena, name_of(symbols[i].name));
    struct name_entry *entry = &graph->names.entries.items[name];
    uint32_t offer = search->offers.count++;
    search->offers.items[offer] =
        (struct offer){symbols[i].member, search->sources.count - 1, name, GRAFT_NONE};
    if (entry->offer == GRAFT_NONE || entry->offer < first) {
      entry->offer = offer;
    } else {
      search->offers.items[offer].rival = search->offers.items[entry->offer].rival;
      search->offers.items[entry->offer].rival = offer;
    }
    if (entry->symbol != GRAFT_NONE && symbol_is_wanted(&graph->symbols.items[entry->symbol]) &&
        !heap_push(link, offer))
      return false;
  }
  return true;
}

/* Schedules a name that has just become needed. A common's first entry is often a member that only
 * shares it, so all of its entries are tried. */
static bool schedule(struct link *link, const struct name_entry *entry, uint64_t now) {
  bool is_common = link->graph.symbols.items[entry->symbol].kind == SYMBOL_COMMON;
  for (uint32_t offer = entry->offer; offer != GRAFT_NONE;
       offer = is_common ? link->search->offers.items[offer].rival : GRAFT_NONE) {
    uint64_t sweep_number = (now >> 32) + (offer < (uint32_t)now);
    if (!heap_push(link, sweep_number << 32 | offer))
      return false;
  }
  return true;
}

static bool sweep(struct link *link, uint32_t first_offer) {
  const graft_graph *graph = &link->graph;
  while (link->search->due.count) {
    uint64_t key = heap_pop(link->search);
    uint32_t position = (uint32_t)key;
    uint32_t seen = graph->wanted_names.count;
    if (!take_offer(link, position))
      return false;
    for (; seen < graph->wanted_names.count; seen++) {
      const struct name_entry *entry = &graph->names.entries.items[graph->wanted_names.items[seen]];
      if (entry->offer != GRAFT_NONE && entry->offer >= first_offer && !schedule(link, entry, key))
        return false;
    }
  }
  return true;
}

bool search_archive(struct link *link, const struct input *input, uint32_t position) {
  graft_graph *graph = &link->graph;
  struct source source = {.flags = input->flags, .allowance = 2 * input->bytes.size};
  if (!link->search)
    link->search = arena_array(graph->arena, 1, sizeof *link->search, 0);
  if (!link->search || !archive_open(&source.archive, graph, input->name, input->bytes))
    return false;
  if (input->flags & GRAFT_INPUT_WHOLE_ARCHIVE)
    return read_whole_archive(link, &source);
  if (source.archive.first_member >= input->bytes.size && !source.archive.index.data)
    return true;
  if (!source.archive.index.data) {
    error_set(&graph->error, GRAFT_ERROR_UNSUPPORTED, "%s: the archive has no index", input->name);
    return error_hint(&graph->error, "run ranlib on it, or link it as a whole archive");
  }

  source.was_read = arena_array(graph->arena, input->bytes.size / MEMBER_SPACING / 8 + 1, 1, 0);
  if (!source.was_read || !VECTOR_PUSH(graph->arena, &link->search->sources, source))
    return false;
  link->search->libraries_before = position;
  uint32_t first_offer = link->search->offers.count;
  return add_offers(link, &source.archive, source.flags) && sweep(link, first_offer);
}

bool search_archives_again(struct link *link) {
  const graft_graph *graph = &link->graph;
  if (!link->search)
    return true;
  link->search->libraries_before = link->inputs.count;
  for (uint32_t i = 0; i < graph->wanted_names.count; i++) {
    const struct name_entry *entry = &graph->names.entries.items[graph->wanted_names.items[i]];
    if (entry->offer == GRAFT_NONE || !symbol_is_wanted(&graph->symbols.items[entry->symbol]))
      continue;
    if (!schedule(link, entry, 0))
      return false;
    while (link->search->due.count)
      if (!take_offer(link, (uint32_t)heap_pop(link->search)))
        return false;
  }
  return true;
}
