#include "format/elf/symbol_file.h"

#include <elf.h>

/* Sections past this many get no header, and their symbols are absolute. */
enum {
  MOST_LOADED_SECTIONS = 60000
};

struct writer {
  graft_graph *graph;
  VECTOR(uint8_t) file;
  VECTOR(uint8_t) strings; /* for sections and symbols alike */
  VECTOR(Elf64_Shdr) headers;
  VECTOR(Elf64_Sym) symbols;
  uint16_t *header_of; /* by graph section */
};

/* After a failure these do nothing, and the graph has the error. */
static uint32_t add_string(struct writer *writer, const char *text) {
  size_t size = strlen(text) + 1;
  uint32_t offset = writer->strings.count;
  if (!writer->graph->error && VECTOR_RESERVE(writer->graph->arena, &writer->strings, size)) {
    memcpy(writer->strings.items + offset, text, size);
    writer->strings.count += (uint32_t)size;
  }
  return offset;
}

static uint32_t add_bytes(struct writer *writer, const void *bytes, size_t size) {
  size_t padded = align_up(size, 8);
  uint32_t offset = writer->file.count;
  if (size && !writer->graph->error &&
      VECTOR_RESERVE(writer->graph->arena, &writer->file, padded)) {
    memset(mempcpy(writer->file.items + offset, bytes, size), 0, padded - size);
    writer->file.count += (uint32_t)padded;
  }
  return offset;
}

static bool add_section(struct writer *writer, Elf64_Shdr header, const void *content) {
  header.sh_offset = add_bytes(writer, content, content ? header.sh_size : 0);
  header.sh_addralign = 1;
  return !writer->graph->error && VECTOR_PUSH(writer->graph->arena, &writer->headers, header);
}

static bool add_loaded_sections(struct writer *writer, const uint8_t *eh_frame) {
  static const uint64_t flags[] = {SHF_ALLOC | SHF_EXECINSTR, SHF_ALLOC, SHF_ALLOC | SHF_WRITE};
  const graft_graph *graph = writer->graph;
  for (graft_section i = 0; i < graph->sections.count; i++) {
    const struct section *section = &graph->sections.items[i];
    bool has_content = i == SECTION_EH_FRAME;
    writer->header_of[i] = SHN_ABS;
    if (!section->size || section->protection == GRAFT_THREAD_DATA || i >= MOST_LOADED_SECTIONS)
      continue;
    writer->header_of[i] = (uint16_t)writer->headers.count;
    Elf64_Shdr header = {add_string(writer, section->name), has_content ? SHT_PROGBITS : SHT_NOBITS,
                         flags[section->protection], section->address, .sh_size = section->size};
    if (!add_section(writer, header, has_content ? eh_frame : NULL))
      return false;
  }
  return true;
}

static bool add_symbols(struct writer *writer, bool wants_globals) {
  graft_graph *graph = writer->graph;
  for (graft_symbol i = 0; i < graph->symbols.count; i++) {
    const struct symbol *symbol = &graph->symbols.items[i];
    if (!symbol->name || !is_live_definition(graph, symbol) ||
        (symbol->flags & GRAFT_SYMBOL_THREAD_LOCAL) ||
        !!(symbol->flags & GRAFT_SYMBOL_GLOBAL) != wants_globals ||
        after_prefix(symbol->name, ".L"))
      continue;
    unsigned type = symbol->flags & GRAFT_SYMBOL_FUNCTION ? STT_FUNC : STT_NOTYPE;
    Elf64_Sym entry = {add_string(writer, symbol->name),
                       ELF64_ST_INFO(wants_globals ? STB_GLOBAL : STB_LOCAL, type),
                       STV_DEFAULT,
                       writer->header_of[graph->blocks.items[symbol->place].section],
                       graph->addresses[i],
                       symbol->size};
    if (!VECTOR_PUSH(graph->arena, &writer->symbols, entry))
      return false;
  }
  return true;
}

/* The string table is the last section. */
static bool add_tables(struct writer *writer) {
  if (!VECTOR_PUSH(writer->graph->arena, &writer->symbols, (Elf64_Sym){0}) ||
      !add_symbols(writer, false))
    return false;
  Elf64_Shdr symbols = {add_string(writer, ".symtab"), SHT_SYMTAB,
                        .sh_link = writer->headers.count + 1, .sh_info = writer->symbols.count,
                        .sh_entsize = sizeof(Elf64_Sym)};
  Elf64_Shdr strings = {add_string(writer, ".strtab"), .sh_type = SHT_STRTAB};
  if (!add_symbols(writer, true))
    return false;
  symbols.sh_size = writer->symbols.count * sizeof(Elf64_Sym);
  strings.sh_size = writer->strings.count;
  return add_section(writer, symbols, writer->symbols.items) &&
         add_section(writer, strings, writer->strings.items);
}

bool symbol_file_write(graft_graph *graph, const struct dwarf *dwarf, const uint8_t *eh_frame,
                       struct bytes *file) {
  struct writer writer = {
      graph, .header_of = arena_array(graph->arena, graph->sections.count, sizeof(uint16_t), 0)};
  Elf64_Ehdr header = {
      .e_ident = {ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB, EV_CURRENT},
      .e_type = ET_EXEC,
      .e_machine = EM_X86_64,
      .e_version = EV_CURRENT,
      .e_ehsize = sizeof header,
      .e_shentsize = sizeof(Elf64_Shdr),
  };
  add_string(&writer, "");
  add_bytes(&writer, &header, sizeof header);
  if (!writer.header_of || !VECTOR_PUSH(graph->arena, &writer.headers, (Elf64_Shdr){0}) ||
      !add_loaded_sections(&writer, eh_frame))
    return false;
  VECTOR_FOR_EACH (section, &dwarf->sections)
    add_section(&writer,
                (Elf64_Shdr){add_string(&writer, section->name), SHT_PROGBITS,
                             .sh_size = section->content.count},
                section->content.items);
  if (!add_tables(&writer))
    return false;
  header.e_shnum = (uint16_t)writer.headers.count;
  header.e_shstrndx = header.e_shnum - 1;
  header.e_shoff =
      add_bytes(&writer, writer.headers.items, writer.headers.count * sizeof(Elf64_Shdr));
  if (graph->error)
    return false;
  *file = (struct bytes){memcpy(writer.file.items, &header, sizeof header), writer.file.count};
  return true;
}
