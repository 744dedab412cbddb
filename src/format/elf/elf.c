/* The ELF reader's entry point. It checks the file's tables, and then adds the sections to the
 * graph as blocks, then the symbols, and then the relocations as edges. */
#include "format/elf/elf.h"

#include "format/format.h"
#include "format/size_budget.h"
#include "graph/describe.h"

static bool has_magic(struct bytes bytes) {
  return bytes_start_with(bytes, ELFMAG, SELFMAG);
}

/* A position-independent executable has the type ET_DYN, as a shared library does. Only DF_1_PIE
 * tells them apart. */
static bool is_marked_executable(struct bytes bytes, const Elf64_Ehdr *header) {
  Elf64_Phdr segment = {0};
  for (uint64_t i = 0; i < header->e_phnum && segment.p_type != PT_DYNAMIC; i++)
    bytes_read(bytes, header->e_phoff + i * sizeof segment, &segment, sizeof segment);
  struct bytes dynamic;
  Elf64_Dyn entry;
  if (segment.p_type != PT_DYNAMIC ||
      !bytes_slice(bytes, segment.p_offset, segment.p_filesz, &dynamic))
    return false;
  for (size_t at = 0; bytes_read(dynamic, at, &entry, sizeof entry); at += sizeof entry)
    if (entry.d_tag == DT_FLAGS_1)
      return entry.d_val & DF_1_PIE;
  return false;
}

bool format_is_shared_library(struct bytes bytes) {
  Elf64_Ehdr header;
  return has_magic(bytes) && bytes_read(bytes, 0, &header, sizeof header) &&
         header.e_type == ET_DYN && !is_marked_executable(bytes, &header);
}

bool elf_malformed(struct elf_reader *reader, const char *format, ...) {
  graft_graph *graph = reader->graph;
  if (!graph)
    return false;
  graph_fail_in(graph, GRAFT_ERROR_MALFORMED, reader->object, "damaged ELF object: ");
  va_list arguments;
  va_start(arguments, format);
  error_append_list(&graph->error, format, arguments);
  va_end(arguments);
  return error_hint(&graph->error, "build it again, and check that it was written in full");
}

const char *elf_section_label(const struct elf_reader *reader, const Elf64_Shdr *header) {
  const char *name = elf_string(reader->section_names, header->sh_name);
  return name ? name : "<unnamed>";
}

bool elf_section_bytes(struct elf_reader *reader, const Elf64_Shdr *header, struct bytes *bytes) {
  return bytes_slice(reader->bytes, header->sh_offset, header->sh_size, bytes) ||
         elf_malformed(reader, "section '%s' is truncated", elf_section_label(reader, header));
}

static bool refuse(struct elf_reader *reader, const char *what, const char *remedy) {
  graph_fail_in(reader->graph, GRAFT_ERROR_UNSUPPORTED, reader->object, "%s", what);
  return error_hint(&reader->graph->error, "%s", remedy);
}

const struct elf_machine *elf_machine_of(const struct arch *arch) {
  const struct elf_machine *const *machine = elf_machines;
  while (*machine && (*machine)->arch != arch)
    machine++;
  return *machine;
}

static const struct elf_machine *find_machine(unsigned number) {
  const struct elf_machine *const *machine = elf_machines;
  while (*machine && UNLIKELY((*machine)->number != number))
    machine++;
  return *machine;
}

static const struct arch *processor_of(struct bytes bytes) {
  Elf64_Ehdr header;
  const struct elf_machine *machine =
      bytes_read(bytes, 0, &header, sizeof header) ? find_machine(header.e_machine) : NULL;
  return machine ? machine->arch : NULL;
}

/* Ends an error with "compile it for A, B or C". */
static bool hint_at_machines(graft_graph *graph, const char *manner) {
  error_hint(&graph->error, "compile it for %s%s", manner, elf_machines[0]->arch->name);
  for (const struct elf_machine *const *machine = elf_machines + 1; *machine; machine++)
    error_append(&graph->error, "%s%s", machine[1] ? ", " : " or ", (*machine)->arch->name);
  return false;
}

static bool refuse_class(struct elf_reader *reader, const char *what, const char *wanted) {
  graph_fail_in(reader->graph, GRAFT_ERROR_UNSUPPORTED, reader->object, "is a %s object", what);
  return hint_at_machines(reader->graph, wanted);
}

static bool refuse_machine(struct elf_reader *reader, unsigned number) {
  const struct processor_name *known = processor_names;
  while (known->name && known->elf_machine != number)
    known++;
  graph_fail_in(reader->graph, GRAFT_ERROR_UNSUPPORTED, reader->object,
                "is for the wrong machine: %s (e_machine %u)",
                known->name ? known->name : "another processor", number);
  return hint_at_machines(reader->graph, "");
}

static bool choose_machine(struct elf_reader *reader) {
  Elf64_Ehdr header;
  if (!bytes_read(reader->bytes, 0, &header, sizeof header))
    return elf_malformed(reader, "its header is truncated");
  if (header.e_ident[EI_DATA] == ELFDATA2MSB)
    return refuse_class(reader, "big-endian", "little-endian ");
  if (header.e_ident[EI_CLASS] == ELFCLASS32)
    return refuse_class(reader, "32-bit", "64-bit ");
  if (header.e_ident[EI_CLASS] != ELFCLASS64 || header.e_ident[EI_DATA] != ELFDATA2LSB)
    return elf_malformed(reader, "its class or byte order is unknown");
  if (header.e_type == ET_DYN && format_is_shared_library(reader->bytes))
    return refuse(reader, "is a shared library, not a relocatable object",
                  "pass what the compiler writes with -c, or add the library as a file");
  if (header.e_type != ET_REL)
    return refuse(reader, "is an executable or a core file, not a relocatable object",
                  "pass what the compiler writes with -c");
  reader->machine = find_machine(header.e_machine);
  if (!reader->machine)
    return refuse_machine(reader, header.e_machine);
  return arch_select(reader->graph, reader->machine->arch, reader->object);
}

static bool read_string_table(struct elf_reader *reader, uint32_t index, struct bytes *table) {
  if (index >= reader->section_count)
    return elf_malformed(reader, "string table %u does not exist", index);
  Elf64_Shdr header = elf_section(reader, index);
  struct bytes bytes;
  if (!elf_section_bytes(reader, &header, &bytes))
    return false;
  if (header.sh_type != SHT_STRTAB || !bytes.size || bytes.data[bytes.size - 1])
    return elf_malformed(reader, "section %u is not a string table", index);
  elf_prefetch_pages(reader, bytes);
  *table = bytes;
  return true;
}

static bool read_section_table(struct elf_reader *reader) {
  Elf64_Ehdr header;
  Elf64_Shdr first;
  if (!bytes_read(reader->bytes, 0, &header, sizeof header) ||
      !bytes_read(reader->bytes, header.e_shoff, &first, sizeof first))
    return elf_malformed(reader, "it is truncated before its section headers");
  if (!header.e_shoff || header.e_shentsize != sizeof first)
    return elf_malformed(reader, "it has no usable section headers");
  /* Numbers too large for the ELF header are kept in the first section header. */
  uint64_t count = header.e_shnum ? header.e_shnum : first.sh_size;
  uint32_t names = header.e_shstrndx == SHN_XINDEX ? first.sh_link : header.e_shstrndx;
  if (count > INT32_MAX || !range_fits(header.e_shoff, count * sizeof first, reader->bytes.size))
    return elf_malformed(reader, "its section headers are truncated");
  reader->section_headers = reader->bytes.data + header.e_shoff;
  reader->section_count = (uint32_t)count;
  return read_string_table(reader, names, &reader->section_names);
}

static bool read_symbol_table(struct elf_reader *reader, const Elf64_Shdr *header) {
  struct bytes table;
  if (reader->symbol_table)
    return elf_malformed(reader, "it has two symbol tables");
  if (UNLIKELY(!elf_section_bytes(reader, header, &table)))
    return false;
  elf_prefetch_pages(reader, table);
  uint64_t count = table.size / sizeof(Elf64_Sym);
  /* A machine that reads its own symbols may accept a table that does not count its locals. */
  bool must_count_locals = reader->machine && !reader->machine->read_contents;
  if (table.size % sizeof(Elf64_Sym) || count > INT32_MAX || header->sh_info > count ||
      (count && UNLIKELY(!header->sh_info) && must_count_locals))
    return elf_malformed(reader, "its symbol table's sizes disagree");
  prefetch_start(table);
  reader->symbol_table = table.data;
  reader->symbol_count = (uint32_t)count;
  reader->first_global = header->sh_info;
  return read_string_table(reader, header->sh_link, &reader->symbol_names);
}

bool elf_find_tables(struct elf_reader *reader) {
  if (!read_section_table(reader))
    return false;
  /* Search backwards, because the symbol table is usually near the end. The search can stop there
   * unless the object has so many sections that it also needs SHT_SYMTAB_SHNDX. */
  bool has_many = reader->section_count >= SHN_LORESERVE;
  for (uint32_t i = reader->section_count - 1; i && (!reader->symbol_table || has_many); i--) {
    uint32_t type = elf_section(reader, i).sh_type;
    if (type != SHT_SYMTAB && type != SHT_SYMTAB_SHNDX)
      continue;
    Elf64_Shdr header = elf_section(reader, i);
    if (type == SHT_SYMTAB ? !read_symbol_table(reader, &header)
                           : !elf_section_bytes(reader, &header, &reader->extended_indices))
      return false;
  }
  return true;
}

bool elf_check_names(struct elf_reader *reader) {
  struct named_records sections = {reader->section_headers, reader->section_count,
                                   sizeof(Elf64_Shdr), reader->section_names};
  struct named_records symbols = {reader->symbol_table, reader->symbol_count, sizeof(Elf64_Sym),
                                  reader->symbol_names};
  return (names_fit_size_budget(sections, reader->bytes.size) &&
          names_fit_size_budget(symbols, reader->bytes.size)) ||
         elf_malformed(reader, NAMES_OVER_BUDGET);
}

/* Blocks from .ctors and .dtors join .init_array and .fini_array, which run in the opposite order.
 * So their entries are reversed. */
__attribute__((noinline)) static bool reverse_table(struct elf_reader *reader, graft_block index) {
  uint8_t *content = graph_edit_content(reader->graph, index);
  const struct block *block = &reader->graph->blocks.items[index];
  if (!content)
    return false;
  for (uint64_t low = 0; 2 * low + 8 < block->size; low += 8) {
    uint8_t *high = content + block->size - 8 - low;
    uint64_t entry = load64(high);
    store64(high, load64(content + low));
    store64(content + low, entry);
  }
  for (uint32_t i = 0; i < block->edge_count; i++) {
    struct edge *edge = &block_edges(reader->graph, block)[i];
    if (edge->kind != GRAFT_EDGE_POINTER64 || edge->offset % 8)
      return elf_malformed(reader, "'%s' is not a table of pointers", block->input_name);
    edge->offset = (uint32_t)(block->size - 8 - edge->offset);
  }
  return true;
}

static bool finish_special_sections(struct elf_reader *reader) {
  VECTOR_FOR_EACH (block, &reader->reversed_tables)
    if (!reverse_table(reader, *block))
      return false;
  return elf_split_eh_frames(reader);
}

/* The groups and then the globals are about to look at the symbols and at their names' entries, in
 * no particular order. */
PREFETCHER prefetch_found_names(const struct elf_reader *reader) {
  prefetch_all((struct bytes){reader->symbol_table, reader->symbol_count * sizeof(Elf64_Sym)});
  for (uint32_t i = 0; i < reader->symbol_count - reader->first_global; i++) {
    uint32_t entry = reader->found_names[i].entry;
    if (entry != GRAFT_NONE)
      __builtin_prefetch(&reader->graph->names.entries.items[entry].symbol);
  }
}

static bool read_object(graft_graph *graph, graft_object object) {
  struct elf_reader reader = {graph, object, .bytes = graph->objects.items[object].bytes,
                              .first_eh_frame = GRAFT_NONE};
  uint32_t relocation_sections[16];
  graft_block eh_frames[1];
  VECTOR_START_IN(&reader.relocation_sections, relocation_sections);
  VECTOR_START_IN(&reader.eh_frames, eh_frames);
  graph->objects.items[object].format = FORMAT_ELF;
  reader.signature_budget = name_budget(reader.bytes.size);
  if (!choose_machine(&reader))
    return false;
  /* A machine that reads its own symbols may rearrange them. */
  reader.found_names =
      UNLIKELY(reader.machine->read_contents) ? NULL : graph->objects.items[object].names;
  if (UNLIKELY(!elf_find_tables(&reader)) ||
      (LIKELY(!reader.found_names) && UNLIKELY(!elf_check_names(&reader))))
    return false;
  if (UNLIKELY(reader.found_names))
    prefetch_found_names(&reader);
  reader.blocks = arena_array(graph->arena, reader.section_count, sizeof(graft_block), 0xff);
  if (!reader.blocks || !elf_read_sections(&reader))
    return false;
  if (UNLIKELY(reader.machine->read_contents))
    return reader.machine->read_contents(&reader);
  if (!elf_read_symbols(&reader))
    return false;
  if (graph->reads_only_symbols)
    return true;
  graph->objects.items[object].section_blocks = reader.blocks;
  graph->objects.items[object].symbols = reader.symbols;
  graph->objects.items[object].symbol_count = reader.symbol_count;
  graph->objects.items[object].lacks_static_tls = true; /* until a relocation shows otherwise */
  return elf_read_relocations(&reader) && finish_special_sections(&reader);
}

/* See struct object_format. A damaged object counts as defining no data, so this fails only if the
 * arena does. */
__attribute__((cold)) static bool list_data(struct bytes bytes, struct arena *arena,
                                            struct name_table *names) {
  struct elf_reader reader = {.bytes = bytes};
  if (!elf_find_tables(&reader) || !elf_check_names(&reader))
    return true;
  for (uint32_t i = reader.first_global; i < reader.symbol_count; i++) {
    Elf64_Sym symbol = elf_symbol(&reader, i);
    const char *text = elf_string(reader.symbol_names, symbol.st_name);
    bool is_data = ELF64_ST_BIND(symbol.st_info) == STB_GLOBAL &&
                   ELF64_ST_TYPE(symbol.st_info) != STT_FUNC && symbol.st_shndx != SHN_UNDEF &&
                   elf_symbol_section(&reader, i, &symbol) < reader.section_count;
    if (text && is_data && names_enter(names, arena, name_of(text)) == GRAFT_NONE)
      return false;
  }
  return true;
}

const struct object_format format_elf = {
    .has_magic = has_magic,
    .read = read_object,
    .processor_of = processor_of,
    .list_data = list_data,
    .find_names = elf_find_names,
};
