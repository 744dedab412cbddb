/* ELF symbols to the graph's. */
#include "format/elf.h"

#include "graph/describe.h"

enum {
  ELF_SHN_X86_64_LCOMMON = 0xff02
};

static const uint16_t flags_of_type[16] = {
    [STT_FUNC] = GRAFT_SYMBOL_FUNCTION,
    [STT_GNU_IFUNC] = GRAFT_SYMBOL_FUNCTION | SYMBOL_IFUNC,
};

static bool fail_symbol(struct elf_reader *reader, const struct symbol *symbol, const char *why) {
  return elf_malformed(reader, "symbol '%s' %s", symbol->name ? symbol->name : "", why);
}

/* Fills in where the symbol is. One whose section is not linked is left undefined. */
static inline bool locate(struct elf_reader *reader, uint32_t index, const Elf64_Sym *raw,
                          struct symbol *symbol) {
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
  symbol->kind = GRAFT_SYMBOL_DEFINED;
  symbol->place = block;
  symbol->value = raw->st_value;
  symbol->size = raw->st_size;
  symbol->flags |= flags_of_type[ELF64_ST_TYPE(raw->st_info)];
  graft_section home = graph->blocks.items[block].section;
  if (home == SECTION_TDATA || home == SECTION_TBSS)
    symbol->flags |= GRAFT_SYMBOL_THREAD_LOCAL;
  if (UNLIKELY(symbol->flags & SYMBOL_IFUNC))
    graph->has_ifuncs = true;
  return true;
}

static bool read_local(struct elf_reader *reader, uint32_t index) {
  graft_graph *graph = reader->graph;
  Elf64_Sym raw = elf_symbol(reader, index);
  unsigned type = ELF64_ST_TYPE(raw.st_info);
  struct symbol *symbol = &graph->symbols.items[graph->symbols.count];
  *symbol = (struct symbol){.name = elf_string(reader->symbol_names, raw.st_name)};
  if (UNLIKELY(!symbol->name || ELF64_ST_BIND(raw.st_info) != STB_LOCAL))
    return elf_malformed(reader, "symbol %u has a bad name, or is a global among the locals",
                         index);
  if (!raw.st_name || type == STT_SECTION)
    symbol->name = NULL;
  if (type != STT_FILE && !locate(reader, index, &raw, symbol))
    return false;
  reader->symbols[index] =
      symbol->kind == GRAFT_SYMBOL_UNDEFINED ? GRAFT_NONE : graph->symbols.count++;
  return true;
}

static bool make_common(struct elf_reader *reader, const Elf64_Sym *raw, struct symbol *symbol) {
  if (!strcmp(symbol->name, "__gnu_lto_slim")) {
    graph_fail_in(reader->graph, GRAFT_ERROR_UNSUPPORTED, reader->object,
                  "is GCC bitcode for LTO, not machine code");
    return error_hint(&reader->graph->error, "compile it without -flto, or with -ffat-lto-objects");
  }
  if (raw->st_value > (uint64_t)1 << MAX_ALIGNMENT_LOG2 || raw->st_size > MAX_IMAGE_BYTES)
    return fail_symbol(reader, symbol, "passes graft's limits of 1 TiB, aligned to 1 GiB");
  symbol->kind = SYMBOL_COMMON;
  symbol->value = raw->st_value;
  symbol->size = raw->st_size;
  symbol->place = raw->st_shndx == SHN_COMMON ? SECTION_BSS : SECTION_LARGE_BSS;
  if (ELF64_ST_TYPE(raw->st_info) == STT_TLS) {
    symbol->place = SECTION_TBSS;
    symbol->flags |= GRAFT_SYMBOL_THREAD_LOCAL;
  }
  reader->graph->has_commons = true;
  return true;
}

/* C++ promises one copy of an inline function's statics and a template's static members. GCC marks
 * them unique, and clang makes them weak objects in a group. Vtables and type information (_ZT...)
 * work as well in many copies, and a module can always reach its own. */
static bool wants_one_copy(const struct elf_reader *reader, uint32_t index, const Elf64_Sym *raw,
                           const struct symbol *symbol) {
  unsigned type = ELF64_ST_TYPE(raw->st_info);
  if (symbol->kind != GRAFT_SYMBOL_DEFINED || after_prefix(symbol->name, "_ZT"))
    return false;
  if (ELF64_ST_BIND(raw->st_info) == STB_GNU_UNIQUE)
    return true;
  return (type == STT_OBJECT || type == STT_TLS) &&
         (elf_section(reader, elf_symbol_section(reader, index, raw)).sh_flags & SHF_GROUP);
}

/* A definition of name@@VERSION is the default one, and so defines the plain name. */
static uint32_t enter_name(graft_graph *graph, const struct symbol *symbol) {
  const char *text = symbol->name;
  size_t length = (size_t)(strchrnul(text, '@') - text);
  if (UNLIKELY(text[length])) {
    if (text[length + 1] == '@')
      text = arena_string(graph->arena, text, length);
    else
      length = strlen(text);
  }
  return text ? names_enter(&graph->names, graph->arena, name_sized(text, length)) : GRAFT_NONE;
}

static bool read_global(struct elf_reader *reader, uint32_t index) {
  Elf64_Sym raw = elf_symbol(reader, index);
  unsigned binding = ELF64_ST_BIND(raw.st_info);
  unsigned visibility = ELF64_ST_VISIBILITY(raw.st_other);
  struct symbol symbol = {.name = elf_string(reader->symbol_names, raw.st_name)};
  if (UNLIKELY(!symbol.name))
    return elf_malformed(reader, "the name of symbol %u is out of range", index);
  if (UNLIKELY(binding != STB_GLOBAL && binding != STB_WEAK && binding != STB_GNU_UNIQUE))
    return fail_symbol(reader, &symbol, "is among the globals, with a binding that is not global");
  bool is_common = raw.st_shndx == SHN_COMMON || raw.st_shndx == ELF_SHN_X86_64_LCOMMON;
  if (is_common ? !make_common(reader, &raw, &symbol) : !locate(reader, index, &raw, &symbol))
    return false;

  if (visibility == STV_HIDDEN || visibility == STV_INTERNAL)
    symbol.flags |= GRAFT_SYMBOL_HIDDEN;
  if (symbol.kind == GRAFT_SYMBOL_UNDEFINED && ELF64_ST_TYPE(raw.st_info) == STT_TLS)
    symbol.flags |= GRAFT_SYMBOL_THREAD_LOCAL;
  /* A weak definition in a discarded group needs the chosen one: it must not turn into null. */
  if (binding != STB_GLOBAL && (symbol.kind != GRAFT_SYMBOL_UNDEFINED || !raw.st_shndx)) {
    symbol.flags |= GRAFT_SYMBOL_WEAK;
    if (wants_one_copy(reader, index, &raw, &symbol))
      symbol.flags |= SYMBOL_ONE_COPY;
  }

  uint32_t name = enter_name(reader->graph, &symbol);
  if (name == GRAFT_NONE)
    return false;
  reader->symbols[index] = graph_merge_global(reader->graph, name, symbol, reader->object);
  return reader->symbols[index] != GRAFT_NONE;
}

bool elf_read_symbols(struct elf_reader *reader) {
  graft_graph *graph = reader->graph;
  uint32_t count = reader->symbol_count;
  reader->symbols = arena_alloc(graph->arena, (count + (size_t)1) * sizeof(graft_symbol));
  /* The spare symbols spare the array a move when the first stubs are added. */
  size_t globals = count - reader->first_global;
  if (!reader->symbols || !graph_reserve_symbols(graph, count + min_u64(globals / 2 + 16, 4096)) ||
      !names_reserve(&graph->names, graph->arena, globals))
    return false;
  reader->symbols[0] = GRAFT_NONE;
  for (uint32_t i = 1; i < reader->first_global; i++)
    if (!read_local(reader, i))
      return false;
  for (uint32_t i = reader->first_global; i < count; i++)
    if (UNLIKELY(reader->machine->is_private) && reader->machine->is_private(reader, i))
      reader->symbols[i] = GRAFT_NONE;
    else if (!read_global(reader, i))
      return false;
  return true;
}

graft_symbol elf_missing_symbol(struct elf_reader *reader, uint32_t index, graft_block block) {
  graft_graph *graph = reader->graph;
  struct symbol symbol = {.kind = GRAFT_SYMBOL_ABSOLUTE};
  if (index == 0)
    return reader->symbols[0] = graph_add_local(graph, symbol);
  /* An exception table can describe a discarded function too. Nothing reads that part. */
  if (after_prefix(graph->blocks.items[block].input_name, ".gcc_except_table"))
    return graph_add_anonymous(graph, block, 0);

  Elf64_Sym raw = elf_symbol(reader, index);
  uint32_t section = elf_symbol_section(reader, index, &raw);
  symbol =
      (struct symbol){elf_string(reader->symbol_names, raw.st_name), .flags = SYMBOL_DISCARDED};
  if (!*symbol.name && section < reader->section_count) {
    Elf64_Shdr header = elf_section(reader, section);
    symbol.name = elf_section_label(reader, &header);
  }
  return graph_add_local(graph, symbol);
}
