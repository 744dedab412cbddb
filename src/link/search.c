/* Pulling members out of archives.
 *
 * Which members a link gets, and their order, decide which definition wins and when constructors
 * run, so the search follows GNU ld: sweep an archive's index, reading each member that defines a
 * symbol needed at that moment, until a sweep reads nothing. Real sweeps can take quadratic time;
 * here a heap holds only the needed entries, in the order in which the sweeps would meet them.
 * Unlike ld, graft then goes back to earlier archives for whatever is still needed. */
#include "format/archive.h"
#include "format/format.h"
#include "link/parallel/read_ahead.h"
#include "link/steps.h"

enum {
  MEMBER_SPACING = 32
}; /* no two member headers start within this many bytes */

struct source {
  struct archive archive;
  uint64_t flags;
  const struct early_input *early; /* may be NULL */
  uint8_t *was_read;               /* a bit for each MEMBER_SPACING bytes */
  uint64_t budget;                 /* bytes of members that may still be read or inspected */
  /* data_in's results, indexed by a member's offset / MEMBER_SPACING. NULL until its first call. */
  struct name_table **data;
};

/* One entry of an archive's index: a name that reading the member would define. */
struct lazy_symbol {
  uint64_t member;
  uint32_t source;
  uint32_t name;
  uint32_t same_name; /* another of this index's entries for the name, or GRAFT_NONE */
};

struct archive_search {
  VECTOR(struct source) sources;
  VECTOR(struct lazy_symbol) lazy_symbols;
  VECTOR(uint64_t) due;         /* a min-heap of sweep << 32 | lazy symbol */
  struct name_table paths;      /* of the files that thin archives' members are in */
  VECTOR(struct archive) files; /* by index in `paths`; only `bytes` is set unless it is nested */
  /* The shared libraries that come before the archive, as positions among the inputs. */
  VECTOR(uint32_t) libraries;
  uint32_t inputs_seen; /* how many inputs have been checked for `libraries` */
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

/* Reads the file of a thin archive's member, or returns the earlier result for that path. An index
 * may lead to one file any number of times. */
static struct archive *read_once(struct link *link, const char *path) {
  if (!link->search) /* a reload looks at members before any archive is searched */
    link->search = arena_array(link->graph.arena, 1, sizeof *link->search, 0);
  struct archive_search *search = link->search;
  struct archive file = {0};
  if (!search)
    return NULL;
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

bool search_open_member(struct link *link, const struct archive *archive, uint64_t offset,
                        struct archive_member *member) {
  return archive_member_at(archive, offset, member) &&
         (!archive->is_thin || read_thin_member(link, archive, member));
}

static bool read_member(struct link *link, const struct source *source,
                        const struct archive_member *member, graft_symbol pulled_for,
                        graft_object pulled_by) {
  prefetch_start(member->content);
  size_t archive_length = strlen(source->archive.name);
  char *name = arena_alloc(link->graph.arena, archive_length + member->name.size + sizeof "()");
  if (!name)
    return false;
  char *in_brackets = name + archive_length + 1;
  memcpy(name, source->archive.name, archive_length);
  in_brackets[-1] = '(';
  memcpy(in_brackets, member->name.data, member->name.size);
  memcpy(in_brackets + member->name.size, ")", sizeof ")");
  return link_read_object(link, (struct object){
                                    .name = name,
                                    .bytes = member->content,
                                    .pulled_for = pulled_for,
                                    .pulled_by = pulled_by,
                                    .names = read_ahead_names(source->early, member->content),
                                    .has_host_abi = source->flags & GRAFT_INPUT_HOST_ABI,
                                });
}

static bool read_whole_archive(struct link *link, const struct source *source) {
  struct archive_member member;
  for (uint64_t at = source->archive.first_member; at < source->archive.bytes.size;
       at = member.next) {
    if (!search_open_member(link, &source->archive, at, &member))
      return false;
    /* A Rust library keeps its metadata beside its objects. */
    if (!bytes_start_with(member.name, "lib.rmeta", 9) &&
        !read_member(link, source, &member, GRAFT_NONE, GRAFT_NONE))
      return false;
  }
  return true;
}

static bool list_libraries_before(struct link *link, uint32_t position) {
  struct archive_search *search = link->search;
  for (; search->inputs_seen < position; search->inputs_seen++)
    if (link->inputs.items[search->inputs_seen].library &&
        !VECTOR_PUSH(link->graph.arena, &search->libraries, search->inputs_seen))
      return false;
  return true;
}

static bool is_in_earlier_library(struct link *link, const struct name_entry *entry) {
  const char *name = entry->name.text;
  if (link->is_defined_outside && link->is_defined_outside(link, name))
    return true;
  /* ld never binds a hidden reference to a shared library. */
  if (link->graph.symbols.items[entry->symbol].flags & GRAFT_SYMBOL_HIDDEN)
    return false;
  VECTOR_FOR_EACH (position, &link->search->libraries) {
    const struct input *input = &link->inputs.items[*position];
    if (input->library_defines(input->library, name))
      return true;
  }
  return false;
}

/* The names that a member defines as data. The result is cached, because one member may be checked
 * for many common symbols. */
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
  if (!*names || !archive_count_member(&source->archive, member, &source->budget))
    return NULL;
  const struct object_format *format = format_of(member->content);
  if (format && format->list_data && !format->list_data(member->content, arena, *names))
    return NULL;
  return *names;
}

/* Reads the lazy symbol's member if its symbol is still needed. */
static bool extract_if_needed(struct link *link, uint32_t index) {
  const graft_graph *graph = &link->graph;
  struct lazy_symbol lazy = link->search->lazy_symbols.items[index];
  struct source *source = &link->search->sources.items[lazy.source];
  const struct name_entry *entry = &graph->names.entries.items[lazy.name];
  uint8_t kind = graph->symbols.items[entry->symbol].kind;
  uint8_t *mark = &source->was_read[lazy.member / MEMBER_SPACING / 8];
  uint8_t bit = (uint8_t)(1 << lazy.member / MEMBER_SPACING % 8);
  if ((kind != GRAFT_SYMBOL_UNDEFINED && kind != SYMBOL_COMMON) || (*mark & bit) ||
      is_in_earlier_library(link, entry))
    return true;
  struct archive_member member;
  if (!search_open_member(link, &source->archive, lazy.member, &member))
    return false;
  /* A common symbol pulls in only a member that defines it as initialised data, as Fortran's
   * BLOCK DATA does. */
  if (kind == SYMBOL_COMMON) {
    const struct name_table *data = data_in(graph->arena, source, lazy.member, &member);
    if (!data || names_find(data, entry->name) == GRAFT_NONE)
      return data != NULL;
  }
  *mark |= bit;
  return archive_count_member(&source->archive, &member, &source->budget) &&
         read_member(link, source, &member, entry->symbol, entry->object);
}

/* Turns the index's names into the graph's, since Mach-O adds a leading underscore. Finding a
 * member's format means opening the member, which is slow. So once one member of a GNU archive has
 * proved to need no translation, members are opened only for names that start with an underscore.
 * In a fallback, which seldom supplies more than a member or two, no more are opened at all. */
static bool translate_names(struct link *link, const struct archive *archive,
                            struct archive_symbol *symbols, uint32_t count, bool is_fallback) {
  uint64_t last_member = 0;
  const char *(*global_name)(struct arena *, const char *) = NULL; /* of that member's format */
  for (uint32_t i = 0; i < count; i++) {
    if (last_member && !global_name && !archive->index_is_bsd) {
      if (is_fallback)
        break;
      if (symbols[i].name.text[0] != '_')
        continue;
    }
    if (symbols[i].member != last_member) {
      struct archive_member member;
      last_member = symbols[i].member;
      if (!search_open_member(link, archive, last_member, &member))
        return false;
      const struct object_format *format = format_of(member.content);
      format = format ? format : format_of_universal(member.content);
      global_name = format ? format->global_name : NULL;
    }
    if (!global_name)
      continue;
    const char *text = global_name(link->graph.arena, symbols[i].name.text);
    if (!text)
      return false;
    symbols[i].name = name_of(text);
  }
  return true;
}

/* A member that defines name@@VERSION satisfies both name and name@VERSION. */
static bool spell_out_default_versions(struct arena *arena, struct archive_symbol **symbols,
                                       uint32_t *count) {
  if (!archive_has_versions(*symbols, *count))
    return true;
  VECTOR(struct archive_symbol) all = {0};
  for (struct archive_symbol *symbol = *symbols; symbol < *symbols + *count; symbol++) {
    const char *text = symbol->name.text;
    const char *version = strstr(text, "@@");
    if (version) {
      const char *plain = arena_string(arena, text, (size_t)(version - text));
      text = plain ? arena_format(arena, "%s%s", plain, version + 1) : NULL;
      if (!text ||
          !VECTOR_PUSH(arena, &all, (struct archive_symbol){name_of(plain), symbol->member}))
        return false;
      symbol->name = name_of(text);
    }
    if (!VECTOR_PUSH(arena, &all, *symbol))
      return false;
  }
  *symbols = all.items;
  *count = all.count;
  return true;
}

/* The archive's index, with the graph's names and room for them in its table. NULL on failure. */
static const struct archive_symbol *read_index(struct link *link, const struct source *source,
                                               uint32_t *count) {
  graft_graph *graph = &link->graph;
  bool is_fallback = source->flags & GRAFT_INPUT_FALLBACK;
  struct archive_symbol *symbols = archive_read_index(&source->archive, count);
  bool is_read = symbols && translate_names(link, &source->archive, symbols, *count, is_fallback) &&
                 spell_out_default_versions(graph->arena, &symbols, count) &&
                 names_reserve(&graph->names, graph->arena, *count);
  return is_read ? symbols : NULL;
}

/* Adds a lazy symbol for each entry in the index of the last archive in search->sources, and
 * schedules those whose names are already needed. */
static bool add_lazy_symbols(struct link *link, const struct source *source) {
  graft_graph *graph = &link->graph;
  struct archive_search *search = link->search;
  uint32_t first = search->lazy_symbols.count;
  const struct early_input *early = source->early && source->early->symbols ? source->early : NULL;
  uint32_t count = early ? early->symbol_count : 0;
  const struct archive_symbol *symbols = early ? early->symbols : read_index(link, source, &count);
  size_t room = early ? early->symbols_from_here : count;
  if (!symbols || !VECTOR_RESERVE(graph->arena, &search->lazy_symbols, room))
    return false;
  for (uint32_t i = 0; i < count; i++) {
    uint32_t name =
        early ? early->names[i] : names_enter(&graph->names, graph->arena, symbols[i].name);
    struct name_entry *entry = &graph->names.entries.items[name];
    uint32_t lazy = search->lazy_symbols.count++;
    search->lazy_symbols.items[lazy] =
        (struct lazy_symbol){symbols[i].member, search->sources.count - 1, name, GRAFT_NONE};
    if (entry->lazy_symbol == GRAFT_NONE || entry->lazy_symbol < first) {
      entry->lazy_symbol = lazy;
    } else {
      search->lazy_symbols.items[lazy].same_name =
          search->lazy_symbols.items[entry->lazy_symbol].same_name;
      search->lazy_symbols.items[entry->lazy_symbol].same_name = lazy;
    }
    if (entry->symbol != GRAFT_NONE && symbol_is_wanted(&graph->symbols.items[entry->symbol]) &&
        !heap_push(link, lazy))
      return false;
  }
  return true;
}

/* Schedules the lazy symbol of a name that has just become needed. `now` is the heap key that the
 * sweep has reached. For a common symbol, the first member in the index often has it only as a
 * common too, so every member that lists the name is scheduled. */
static bool schedule(struct link *link, const struct name_entry *entry, uint64_t now) {
  bool is_common = link->graph.symbols.items[entry->symbol].kind == SYMBOL_COMMON;
  for (uint32_t lazy = entry->lazy_symbol; lazy != GRAFT_NONE;
       lazy = is_common ? link->search->lazy_symbols.items[lazy].same_name : GRAFT_NONE) {
    uint64_t sweep_number = (now >> 32) + (lazy < (uint32_t)now);
    if (!heap_push(link, sweep_number << 32 | lazy))
      return false;
  }
  return true;
}

static bool sweep(struct link *link, uint32_t first_lazy) {
  const graft_graph *graph = &link->graph;
  while (link->search->due.count) {
    uint64_t key = heap_pop(link->search);
    uint32_t position = (uint32_t)key;
    uint32_t seen = graph->wanted_names.count;
    if (!extract_if_needed(link, position))
      return false;
    for (; seen < graph->wanted_names.count; seen++) {
      const struct name_entry *entry = &graph->names.entries.items[graph->wanted_names.items[seen]];
      if (entry->lazy_symbol != GRAFT_NONE && entry->lazy_symbol >= first_lazy &&
          !schedule(link, entry, key))
        return false;
    }
  }
  return true;
}

bool search_archive(struct link *link, const struct input *input, uint32_t position) {
  graft_graph *graph = &link->graph;
  struct source source = {
      .flags = input->flags, .early = input->early, .budget = 2 * input->bytes.size};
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
  if (!source.was_read || !VECTOR_PUSH(graph->arena, &link->search->sources, source) ||
      !list_libraries_before(link, position))
    return false;
  uint32_t first_lazy = link->search->lazy_symbols.count;
  return add_lazy_symbols(link, &source) && sweep(link, first_lazy);
}

bool search_archives_again(struct link *link) {
  return search_archives_so_far(link, link->inputs.count);
}

bool search_archives_so_far(struct link *link, uint32_t inputs_read) {
  const graft_graph *graph = &link->graph;
  if (!link->search)
    return true;
  if (!list_libraries_before(link, inputs_read))
    return false;
  for (uint32_t i = 0; i < graph->wanted_names.count; i++) {
    const struct name_entry *entry = &graph->names.entries.items[graph->wanted_names.items[i]];
    if (entry->lazy_symbol == GRAFT_NONE || !symbol_is_wanted(&graph->symbols.items[entry->symbol]))
      continue;
    if (!schedule(link, entry, 0))
      return false;
    while (link->search->due.count)
      if (!extract_if_needed(link, (uint32_t)heap_pop(link->search)))
        return false;
  }
  return true;
}
