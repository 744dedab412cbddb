#include "format/elf/symbol_file.h"

#include "format/elf/machine.h"
#include "format/elf/writer.h"

/* Sections past this many get no header, and their symbols are absolute. */
enum {
  MOST_LOADED_SECTIONS = 60000
};

/* Fills `header_of` with the ELF section index of each of the graph's sections. */
static void add_loaded_sections(struct elf_writer *writer, const uint8_t *eh_frame,
                                uint16_t *header_of) {
  static const uint64_t flags[] = {SHF_ALLOC | SHF_EXECINSTR, SHF_ALLOC, SHF_ALLOC | SHF_WRITE};
  const graft_graph *graph = writer->graph;
  for (graft_section i = 0; i < graph->sections.count; i++) {
    const struct section *section = &graph->sections.items[i];
    bool has_content = i == SECTION_EH_FRAME;
    header_of[i] = SHN_ABS;
    if (!section->size || section->protection == GRAFT_THREAD_DATA || i >= MOST_LOADED_SECTIONS)
      continue;
    Elf64_Shdr header = {.sh_type = has_content ? SHT_PROGBITS : SHT_NOBITS,
                         .sh_flags = flags[section->protection],
                         .sh_addr = section->address,
                         .sh_size = section->size,
                         .sh_addralign = 1};
    header_of[i] = (uint16_t)elf_writer_add_section(writer, section->name, header,
                                                    has_content ? eh_frame : NULL);
  }
}

static void add_symbols(struct elf_writer *writer, const uint16_t *header_of, unsigned binding) {
  const graft_graph *graph = writer->graph;
  for (graft_symbol i = 0; i < graph->symbols.count; i++) {
    const struct symbol *symbol = &graph->symbols.items[i];
    if (!symbol->name || !is_live_definition(graph, symbol) ||
        (symbol->flags & GRAFT_SYMBOL_THREAD_LOCAL) ||
        (symbol->flags & GRAFT_SYMBOL_GLOBAL ? STB_GLOBAL : STB_LOCAL) != binding ||
        after_prefix(symbol->name, ".L"))
      continue;
    unsigned type = symbol->flags & GRAFT_SYMBOL_FUNCTION ? STT_FUNC : STT_NOTYPE;
    Elf64_Sym entry = {.st_info = ELF64_ST_INFO(binding, type),
                       .st_shndx = header_of[graph->blocks.items[symbol->place].section],
                       .st_value = graph->addresses[i],
                       .st_size = symbol->size};
    elf_writer_add_symbol(writer, symbol->name, entry);
  }
}

bool symbol_file_write(graft_graph *graph, const struct dwarf *dwarf, const uint8_t *eh_frame,
                       struct bytes *file) {
  uint16_t *header_of = arena_array(graph->arena, graph->sections.count, sizeof *header_of, 0);
  if (!header_of)
    return false;
  struct elf_writer writer;
  elf_writer_start(&writer, graph);
  add_loaded_sections(&writer, eh_frame, header_of);
  VECTOR_FOR_EACH (section, &dwarf->sections) {
    Elf64_Shdr header = {
        .sh_type = SHT_PROGBITS, .sh_size = section->content.count, .sh_addralign = 1};
    elf_writer_add_section(&writer, section->name, header, section->content.items);
  }
  add_symbols(&writer, header_of, STB_LOCAL);
  add_symbols(&writer, header_of, STB_GLOBAL);
  return elf_writer_finish(&writer, ET_EXEC, elf_machine_of(graph->arch)->number, file);
}
