/* ELF symbols to the graph's. */
#include "format/elf/elf.h"

#include "graph/builder.h"
#include "graph/describe.h"
#include "graph/renames.h"

static const uint16_t flags_of_type[16] = {
    [STT_FUNC] = GRAFT_SYMBOL_FUNCTION,
    [STT_GNU_IFUNC] = GRAFT_SYMBOL_FUNCTION | SYMBOL_IFUNC,
};

static bool fail_symbol(struct elf_reader *reader, const struct symbol *symbol, const char *why) {
  return elf_malformed(reader, "symbol '%s' %s", symbol->name ? symbol->name : "", why);
}

/* A mapping symbol is $x or $d, with or without a dot and a suffix. */
static bool is_mapping_name(const char *name) {
  return name && name[0] == '$' && (name[1] == 'x' || name[1] == 'd') &&
         (!name[2] || name[2] == '.');
}

/* Fills in where the symbol is. One whose section is not linked is left undefined. */
__attribute__((always_inline)) static inline bool
locate(struct elf_reader *reader, uint32_t index, const Elf64_Sym *raw, struct symbol *symbol) {
  graft_graph *graph = reader->graph;
  uint32_t section = elf_symbol_section(reader, index, raw);
  if (UNLIKELY(section >= reader->section_count)) {
    symbol->kind = GRAFT_SYMBOL_ABSOLUTE;
    symbol->value = raw->st_value;
    return raw->st_shndx == SHN_ABS || fail_symbol(reader, symbol, "is in no known section");
  }
  graft_block block = reader->blocks[section];
  if (block >= ELF_DISCARDED)
    return true;
  if (UNLIKELY(block == reader->first_eh_frame)) {
    if (reader->machine->has_mapping_symbols && index < reader->first_global &&
        is_mapping_name(symbol->name))
      return true; /* it is no label, and would keep the records from sharing blocks */
    reader->has_unwind_labels = true;
  }
  symbol->kind = GRAFT_SYMBOL_DEFINED;
  symbol->place = block;
  symbol->value = raw->st_value;
  symbol->size = raw->st_size;
  symbol->flags |= flags_of_type[ELF64_ST_TYPE(raw->st_info)];
  if (UNLIKELY(reader->has_thread_data) &&
      block_protection(graph, &graph->blocks.items[block]) == GRAFT_THREAD_DATA)
    symbol->flags |= GRAFT_SYMBOL_THREAD_LOCAL;
  if (UNLIKELY(symbol->flags & SYMBOL_IFUNC))
    graph->has_ifuncs = true;
  return true;
}

static bool is_in_first_eh_frame(const struct elf_reader *reader, uint32_t index,
                                 const Elf64_Sym *raw) {
  uint32_t section = elf_symbol_section(reader, index, raw);
  return reader->first_eh_frame != GRAFT_NONE && section < reader->section_count &&
         reader->blocks[section] == reader->first_eh_frame;
}

__attribute__((noinline)) static bool add_local(struct elf_reader *reader, uint32_t index,
                                                const char *name) {
  Elf64_Sym raw = elf_symbol(reader, index);
  bool is_section = ELF64_ST_TYPE(raw.st_info) == STT_SECTION;
  /* `ld -r` gives .eh_frame a symbol, which is a label only if a relocation turns out to use it. */
  if (is_section && is_in_first_eh_frame(reader, index, &raw))
    return reader->has_unwind_section_symbol = true;
  struct symbol symbol = {.name = raw.st_name && !is_section ? name : NULL};
  if (!locate(reader, index, &raw, &symbol))
    return false;
  return symbol.kind == GRAFT_SYMBOL_UNDEFINED ||
         (reader->symbols[index] = builder_add_local(reader->graph, symbol)) != GRAFT_NONE;
}

static bool read_local(struct elf_reader *reader, uint32_t index) {
  Elf64_Sym raw = elf_symbol(reader, index);
  const char *name = elf_string(reader->symbol_names, raw.st_name);
  if (UNLIKELY(!name || ELF64_ST_BIND(raw.st_info) != STB_LOCAL))
    return elf_malformed(reader, "symbol %u has a bad name, or is a global among the locals",
                         index);
  reader->symbols[index] = GRAFT_NONE;
  return LIKELY(ELF64_ST_TYPE(raw.st_info) == STT_FILE) || add_local(reader, index, name);
}

/* The fast path. Reads locals for as long as they are plain ones in a block, and returns the index
 * of the first that is not. `room` has a place for each local from `first` on. */
static uint32_t read_plain_locals(const struct elf_reader *reader, uint32_t first,
                                  struct symbol *room) {
  const struct elf_reader tables = *reader; /* a copy, which no store below can alias */
  uint32_t section_count = (uint32_t)min_u64(tables.section_count, SHN_LORESERVE);
  graft_symbol next = tables.graph->symbols.count;
  uint32_t index = first;
  for (; index < tables.first_global; index++, next++, room++) {
    graph_prefetch_ahead(tables.graph, tables.symbol_table + index * sizeof(Elf64_Sym));
    Elf64_Sym raw = elf_symbol(&tables, index);
    /* STB_LOCAL is zero, so a local's st_info is its type. */
    if (raw.st_info > STT_SECTION || raw.st_shndx >= section_count ||
        raw.st_name >= tables.symbol_names.size || tables.blocks[raw.st_shndx] >= ELF_DISCARDED ||
        tables.blocks[raw.st_shndx] == tables.first_eh_frame)
      break;
    const char *name = (const char *)tables.symbol_names.data + raw.st_name;
    graph_prefetch_ahead(tables.graph, room);
    *room = (struct symbol){raw.st_name && raw.st_info != STT_SECTION ? name : NULL,
                            raw.st_value,
                            raw.st_size,
                            tables.blocks[raw.st_shndx],
                            flags_of_type[raw.st_info],
                            GRAFT_SYMBOL_DEFINED};
    tables.symbols[index] = next;
  }
  if (tables.graph->allows_shortcuts && tables.graph->plain_locals == tables.graph->symbols.count)
    tables.graph->plain_locals = next;
  builder_commit_locals(tables.graph, index - first);
  return index;
}

/* Left with its name, a mapping symbol would stand for the code around it in messages, maps and
 * profiles. */
__attribute__((noinline)) static void unname_mapping_symbols(graft_graph *graph,
                                                             graft_symbol first) {
  for (graft_symbol i = first; i < graph->symbols.count; i++) {
    struct symbol *symbol = &graph->symbols.items[i];
    const char *name = symbol->name;
    if (!is_mapping_name(name))
      continue;
    symbol->name = NULL;
    symbol->flags |= name[1] == 'd' ? GRAFT_SYMBOL_STARTS_DATA : GRAFT_SYMBOL_STARTS_CODE;
  }
}

static bool read_locals(struct elf_reader *reader) {
  graft_symbol first = reader->graph->symbols.count;
  for (uint32_t i = 1; i < reader->first_global; i++) {
    if (GRAFT_FAST_PATHS && !reader->has_thread_data) {
      struct symbol *room = builder_symbol_room(reader->graph, reader->first_global - i);
      if (!room)
        return false;
      i = read_plain_locals(reader, i, room);
    }
    if (i < reader->first_global && !read_local(reader, i))
      return false;
  }
  if (reader->machine->has_mapping_symbols)
    unname_mapping_symbols(reader->graph, first);
  return true;
}

__attribute__((noinline)) static bool make_common(struct elf_reader *reader, uint32_t index,
                                                  struct symbol *symbol) {
  Elf64_Sym raw = elf_symbol(reader, index);
  if (!strcmp(symbol->name, "__gnu_lto_slim")) {
    graph_fail_in(reader->graph, GRAFT_ERROR_UNSUPPORTED, reader->object,
                  "is GCC bitcode for LTO, not machine code");
    return error_hint(&reader->graph->error, "compile it without -flto, or with -ffat-lto-objects");
  }
  if (raw.st_value > (uint64_t)1 << MAX_ALIGNMENT_LOG2 || raw.st_size > MAX_IMAGE_BYTES)
    return fail_symbol(reader, symbol, "passes graft's limits of 1 TiB, aligned to 1 GiB");
  symbol->kind = SYMBOL_COMMON;
  symbol->value = raw.st_value;
  symbol->size = raw.st_size;
  symbol->place = raw.st_shndx == SHN_COMMON ? SECTION_BSS : SECTION_LARGE_BSS;
  if (ELF64_ST_TYPE(raw.st_info) == STT_TLS) {
    symbol->place = SECTION_TBSS;
    symbol->flags |= GRAFT_SYMBOL_THREAD_LOCAL;
  }
  reader->graph->has_commons = true;
  return true;
}

/* C++ promises one copy of an inline function's statics and a template's static members. GCC marks
 * them unique, and clang makes them weak objects in a group. Vtables and type information (_ZT...)
 * work as well in many copies, and a module can always reach its own. */
__attribute__((noinline)) static bool wants_one_copy(const struct elf_reader *reader,
                                                     uint32_t index, const struct symbol *symbol) {
  Elf64_Sym raw = elf_symbol(reader, index);
  unsigned type = ELF64_ST_TYPE(raw.st_info);
  bool is_unique = ELF64_ST_BIND(raw.st_info) == STB_GNU_UNIQUE;
  if (symbol->kind != GRAFT_SYMBOL_DEFINED ||
      !(is_unique || type == STT_OBJECT || type == STT_TLS) || after_prefix(symbol->name, "_ZT"))
    return false;
  return is_unique ||
         (elf_section(reader, elf_symbol_section(reader, index, &raw)).sh_flags & SHF_GROUP);
}

/* A definition of name@@VERSION is the default one, and so defines the plain name. */
static bool measure_name(struct elf_reader *reader, uint32_t index, struct name *name) {
  const char *text = elf_string(reader->symbol_names, elf_symbol(reader, index).st_name);
  if (UNLIKELY(!text))
    return elf_malformed(reader, "the name of symbol %u is out of range", index);
  const char *version = UNLIKELY(reader->has_versions) ? strchr(text, '@') : NULL;
  if (version)
    reader->graph->has_versions = true;
  if (version && version[1] == '@')
    text = arena_string(reader->graph->arena, text, (size_t)(version - text));
  if (text)
    *name = name_of_inline(text);
  return text != NULL;
}

__attribute__((noinline)) static void rename_references(const struct elf_reader *reader,
                                                        uint32_t first, uint32_t count,
                                                        struct name *names) {
  for (uint32_t i = 0; i < count; i++)
    if (elf_symbol(reader, first + i).st_shndx == SHN_UNDEF)
      names[i] = graph_rename_reference(reader->graph, names[i]);
}

/* A fast path. Most globals of a large link are plain references to a symbol that is defined or
 * strongly needed already, and so change nothing. Returns that symbol if this is one of them. */
static inline graft_symbol find_known_symbol(const struct elf_reader *reader, uint32_t index,
                                             uint32_t name) {
  const graft_graph *graph = reader->graph;
  Elf64_Sym raw = elf_symbol(reader, index);
  if (raw.st_shndx != SHN_UNDEF || raw.st_info != ELF64_ST_INFO(STB_GLOBAL, STT_NOTYPE) ||
      raw.st_other != STV_DEFAULT || graph->foreign_abis)
    return GRAFT_NONE;
  graft_symbol known = graph->names.entries.items[name].symbol;
  return known != GRAFT_NONE && !(graph->symbols.items[known].flags & GRAFT_SYMBOL_WEAK)
             ? known
             : GRAFT_NONE;
}

/* `name` is what names_enter returned. */
static inline bool read_global(struct elf_reader *reader, uint32_t index, uint32_t name) {
  graft_graph *graph = reader->graph;
  if (UNLIKELY(name == GRAFT_NONE))
    return false;
  if (GRAFT_FAST_PATHS &&
      (reader->symbols[index] = find_known_symbol(reader, index, name)) != GRAFT_NONE)
    return true;
  Elf64_Sym raw = elf_symbol(reader, index);
  unsigned binding = ELF64_ST_BIND(raw.st_info);
  unsigned visibility = ELF64_ST_VISIBILITY(raw.st_other);
  struct symbol *symbol = builder_symbol_room(graph, 1);
  if (UNLIKELY(!symbol))
    return false;
  graph_prefetch_ahead(graph, symbol);
  graph_prefetch_ahead(graph, graph->names.entries.items + graph->names.entries.count);
  *symbol = (struct symbol){.name = graph->names.entries.items[name].name.text,
                            .flags = GRAFT_SYMBOL_GLOBAL};
  if (UNLIKELY(binding != STB_GLOBAL && binding != STB_WEAK && binding != STB_GNU_UNIQUE))
    return fail_symbol(reader, symbol, "is among the globals, with a binding that is not global");
  bool is_common =
      UNLIKELY(raw.st_shndx >= SHN_LORESERVE) &&
      (raw.st_shndx == SHN_COMMON || raw.st_shndx == reader->machine->large_common_section);
  if (is_common ? !make_common(reader, index, symbol) : !locate(reader, index, &raw, symbol))
    return false;

  if (UNLIKELY(visibility == STV_HIDDEN || visibility == STV_INTERNAL))
    symbol->flags |= GRAFT_SYMBOL_HIDDEN;
  if (symbol->kind == GRAFT_SYMBOL_UNDEFINED && ELF64_ST_TYPE(raw.st_info) == STT_TLS)
    symbol->flags |= GRAFT_SYMBOL_THREAD_LOCAL;
  /* A weak definition in a discarded group becomes a strong reference to the chosen group's copy.
   * Left weak, it would silently be null if that group lacks the name. */
  if (UNLIKELY(binding != STB_GLOBAL) && (symbol->kind != GRAFT_SYMBOL_UNDEFINED || !raw.st_shndx))
    symbol->flags |=
        GRAFT_SYMBOL_WEAK | (wants_one_copy(reader, index, symbol) ? SYMBOL_ONE_COPY : 0);

  reader->symbols[index] = builder_commit_global(graph, name, symbol, reader->object);
  return reader->symbols[index] != GRAFT_NONE;
}

static inline bool measure_batch(struct elf_reader *reader, uint32_t first, uint32_t count,
                                 struct name *names) {
  for (uint32_t i = 0; i < count; i++) {
    graph_prefetch_ahead(reader->graph, reader->symbol_table + (first + i) * sizeof(Elf64_Sym));
    if (!measure_name(reader, first + i, &names[i]))
      return false;
    names_prefetch(&reader->graph->names, names[i]);
  }
  if (UNLIKELY(reader->graph->renames))
    rename_references(reader, first, count, names);
  if (UNLIKELY(reader->object > 0)) /* the first object's names are new */
    graph_prefetch_globals(reader->graph, names, count);
  return true;
}

/* As measure_batch, for names that were read ahead. It sets only those that were not found. */
__attribute__((noinline)) static void take_batch(const struct elf_reader *reader, uint32_t first,
                                                 uint32_t count, struct name *names) {
  const graft_graph *graph = reader->graph;
  const struct found_name *found = reader->found_names + (first - reader->first_global);
  for (uint32_t i = 0; i < count; i++) {
    prefetch_ahead(reader->symbol_table + (first + i) * sizeof(Elf64_Sym));
    if (found[i].entry != GRAFT_NONE) {
      graft_symbol known = graph->names.entries.items[found[i].entry].symbol;
      __builtin_prefetch(&graph->symbols.items[min_u64(known, graph->symbols.count)]);
    } else {
      uint32_t offset = elf_symbol(reader, first + i).st_name;
      names[i] = found_name_of(found[i], elf_string(reader->symbol_names, offset));
      names_prefetch(&graph->names, names[i]);
    }
  }
}

/* A fast path. Most globals of one large object are strong functions or variables in a block, with
 * names that are new to the link. Reads a batch's globals for as long as they are such, and returns
 * how many it read. */
__attribute__((noinline)) static uint32_t read_new_definitions(const struct elf_reader *reader,
                                                               uint32_t first, uint32_t count,
                                                               const struct name *names) {
  /* Copies, which no store below can alias. elf_read_symbols has made room in both arrays. */
  const struct elf_reader tables = *reader;
  struct name_table table = tables.graph->names;
  struct symbol *symbols = tables.graph->symbols.items;
  graft_symbol next = tables.graph->symbols.count;
  uint32_t section_count = (uint32_t)min_u64(tables.section_count, SHN_LORESERVE);
  uint32_t i = 0;
  for (; i < count; i++, next++) {
    Elf64_Sym raw = elf_symbol(&tables, first + i);
    unsigned type = raw.st_info - ELF64_ST_INFO(STB_GLOBAL, 0);
    if (type > STT_FUNC || raw.st_other || raw.st_shndx >= section_count ||
        tables.blocks[raw.st_shndx] >= ELF_DISCARDED ||
        tables.blocks[raw.st_shndx] == tables.first_eh_frame)
      break;
    struct name_slot *slot = names_slot(&table, names[i]);
    if (slot->entry)
      break;
    prefetch_ahead(symbols + next);
    prefetch_ahead(table.entries.items + table.entries.count);
    table.entries.items[table.entries.count++] =
        (struct name_entry){names[i], next, tables.object, GRAFT_NONE, GRAFT_NONE, GRAFT_NONE};
    *slot = (struct name_slot){names[i].hash, table.entries.count};
    symbols[next] = (struct symbol){names[i].text,
                                    raw.st_value,
                                    raw.st_size,
                                    tables.blocks[raw.st_shndx],
                                    GRAFT_SYMBOL_GLOBAL | flags_of_type[type],
                                    GRAFT_SYMBOL_DEFINED};
    tables.symbols[first + i] = next;
  }
  tables.graph->names.entries.count = table.entries.count;
  tables.graph->symbols.count = next;
  return i;
}

/* Each name lands in a random slot of a table that may not be in the cache. Hashing a batch first
 * lets those loads overlap. */
static bool read_globals(struct elf_reader *reader) {
  enum {
    BATCH = 16
  };
  graft_graph *graph = reader->graph;
  bool (*is_private)(const struct elf_reader *, uint32_t) = reader->machine->is_private;
  const struct found_name *found = reader->found_names;
  for (uint32_t first = reader->first_global; first < reader->symbol_count; first += BATCH) {
    struct name names[BATCH];
    uint32_t count = (uint32_t)min_u64(reader->symbol_count - first, BATCH);
    if (UNLIKELY(found))
      take_batch(reader, first, count, names);
    else if (!measure_batch(reader, first, count, names))
      return false;
    bool may_be_new = GRAFT_FAST_PATHS && count == BATCH && reader->object == 0 && !found &&
                      !is_private && !reader->has_thread_data;
    for (uint32_t i = 0; i < count; i++) {
      if (UNLIKELY(may_be_new)) {
        uint32_t done = read_new_definitions(reader, first + i, count - i, names + i);
        may_be_new = done > 0;
        i += done;
        if (i == count)
          break;
      }
      reader->symbols[first + i] = GRAFT_NONE;
      if (UNLIKELY(is_private) && is_private(reader, first + i))
        continue;
      uint32_t name = UNLIKELY(found) ? found[first + i - reader->first_global].entry : GRAFT_NONE;
      if (LIKELY(name == GRAFT_NONE))
        name = names_enter_inline(&graph->names, graph->arena, names[i]);
      if (UNLIKELY(!read_global(reader, first + i, name)))
        return false;
    }
  }
  return true;
}

/* A definition of name@@VERSION also satisfies references to name@VERSION. */
__attribute__((noinline)) static bool alias_default_versions(struct elf_reader *reader) {
  graft_graph *graph = reader->graph;
  for (uint32_t i = reader->first_global; i < reader->symbol_count; i++) {
    const char *version =
        strstr(elf_string(reader->symbol_names, elf_symbol(reader, i).st_name), "@@");
    if (!version || reader->symbols[i] == GRAFT_NONE)
      continue;
    struct symbol alias = graph->symbols.items[reader->symbols[i]];
    if (alias.kind != GRAFT_SYMBOL_DEFINED)
      continue;
    alias.name = arena_format(graph->arena, "%s%s", alias.name, version + 1);
    alias.flags |= SYMBOL_SYNTHETIC;
    if (!alias.name || graph_add_global(graph, alias, reader->object) == GRAFT_NONE)
      return false;
  }
  return true;
}

bool elf_read_symbols(struct elf_reader *reader) {
  graft_graph *graph = reader->graph;
  uint32_t count = reader->symbol_count;
  reader->symbols = arena_alloc(graph->arena, (count + (size_t)1) * sizeof(graft_symbol));
  /* Reserve some extra symbols, so that adding the first stubs does not move the array. */
  size_t globals = count - reader->first_global;
  if (!reader->symbols || !graph_reserve_symbols(graph, count + min_u64(globals / 2 + 16, 4096)) ||
      !names_reserve(&graph->names, graph->arena, globals))
    return false;
  if (LIKELY(count) && LIKELY(!reader->found_names)) {
    prefetch_all(reader->symbol_names);
    reader->has_versions = memchr(reader->symbol_names.data, '@', reader->symbol_names.size);
  }
  reader->symbols[0] = GRAFT_NONE;
  return read_locals(reader) && read_globals(reader) &&
         (LIKELY(!reader->has_versions) || alias_default_versions(reader));
}

graft_symbol elf_missing_symbol(struct elf_reader *reader, uint32_t index, graft_block block) {
  graft_graph *graph = reader->graph;
  struct symbol symbol = {.kind = GRAFT_SYMBOL_ABSOLUTE};
  if (index == 0)
    return reader->symbols[0] = graph_add_local(graph, symbol);
  Elf64_Sym raw = elf_symbol(reader, index);
  if (is_in_first_eh_frame(reader, index, &raw)) {
    reader->has_unwind_labels = true;
    return reader->symbols[index] =
               graph_add_anonymous(graph, reader->first_eh_frame, raw.st_value);
  }
  /* .gcc_except_table may have entries for a discarded function. They are never read, so any target
   * will do. */
  if (after_prefix(graph->blocks.items[block].input_name, ".gcc_except_table"))
    return graph_add_anonymous(graph, block, 0);

  uint32_t section = elf_symbol_section(reader, index, &raw);
  symbol =
      (struct symbol){elf_string(reader->symbol_names, raw.st_name), .flags = SYMBOL_DISCARDED};
  if (!*symbol.name && section < reader->section_count) {
    Elf64_Shdr header = elf_section(reader, section);
    symbol.name = elf_section_label(reader, &header);
  }
  return graph_add_local(graph, symbol);
}
