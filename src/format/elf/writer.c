#include "format/elf/writer.h"

#include "base/elf_header.h"

static uint32_t add_string(struct elf_writer *writer, const char *text) {
  size_t size = strlen(text) + 1;
  uint32_t offset = writer->strings.count;
  if (!writer->graph->error && VECTOR_RESERVE(writer->graph->arena, &writer->strings, size)) {
    memcpy(writer->strings.items + offset, text, size);
    writer->strings.count += (uint32_t)size;
  }
  return offset;
}

/* Returns their offset in the file, which is a multiple of 8. */
static uint32_t add_bytes(struct elf_writer *writer, const void *bytes, size_t size) {
  size_t padded = align_up(size, 8);
  uint32_t offset = writer->file.count;
  if (size && !writer->graph->error &&
      VECTOR_RESERVE(writer->graph->arena, &writer->file, padded)) {
    memcpy(writer->file.items + offset, bytes, size);
    memset(writer->file.items + offset + size, 0, padded - size);
    writer->file.count += (uint32_t)padded;
  }
  return offset;
}

void elf_writer_start(struct elf_writer *writer, graft_graph *graph) {
  *writer = (struct elf_writer){.graph = graph};
  add_string(writer, "");
  add_bytes(writer, &(Elf64_Ehdr){0}, sizeof(Elf64_Ehdr));
  if (VECTOR_PUSH(graph->arena, &writer->headers, (Elf64_Shdr){0}))
    elf_writer_add_symbol(writer, NULL, (Elf64_Sym){0});
}

static uint32_t add_named_section(struct elf_writer *writer, Elf64_Shdr header,
                                  const void *content) {
  header.sh_offset = add_bytes(writer, content, content ? header.sh_size : 0);
  if (writer->graph->error || !VECTOR_PUSH(writer->graph->arena, &writer->headers, header))
    return 0;
  return writer->headers.count - 1;
}

uint32_t elf_writer_add_section(struct elf_writer *writer, const char *name, Elf64_Shdr header,
                                const void *content) {
  header.sh_name = add_string(writer, name);
  return add_named_section(writer, header, content);
}

uint32_t elf_writer_add_symbol(struct elf_writer *writer, const char *name, Elf64_Sym symbol) {
  symbol.st_name = name ? add_string(writer, name) : 0;
  if (writer->graph->error || !VECTOR_PUSH(writer->graph->arena, &writer->symbols, symbol))
    return 0;
  writer->local_count += ELF64_ST_BIND(symbol.st_info) == STB_LOCAL;
  return writer->symbols.count - 1;
}

bool elf_writer_finish(struct elf_writer *writer, uint16_t type, uint16_t machine,
                       struct bytes *file) {
  uint32_t symtab = writer->headers.count;
  uint32_t strtab = symtab + 1;
  if (strtab + 1 >= SHN_LORESERVE)
    return error_set(&writer->graph->error, GRAFT_ERROR_UNSUPPORTED,
                     "the output would have %u sections, and graft writes fewer than %u",
                     strtab + 1, SHN_LORESERVE);
  VECTOR_FOR_EACH (header, &writer->headers)
    if (header->sh_type == SHT_REL || header->sh_type == SHT_RELA)
      header->sh_link = symtab;
  elf_writer_add_section(writer, ".symtab",
                         (Elf64_Shdr){.sh_type = SHT_SYMTAB,
                                      .sh_size = writer->symbols.count * sizeof(Elf64_Sym),
                                      .sh_link = strtab,
                                      .sh_info = writer->local_count,
                                      .sh_addralign = 8,
                                      .sh_entsize = sizeof(Elf64_Sym)},
                         writer->symbols.items);
  /* The string table holds its own name, so that goes in before it is measured. */
  Elf64_Shdr strings = {add_string(writer, ".strtab"), SHT_STRTAB, .sh_addralign = 1};
  strings.sh_size = writer->strings.count;
  add_named_section(writer, strings, writer->strings.items);
  uint32_t headers =
      add_bytes(writer, writer->headers.items, writer->headers.count * sizeof(Elf64_Shdr));
  if (writer->graph->error)
    return false;
  elf_header_write(writer->file.items, (struct elf_header_fields){
                                           .type = type,
                                           .machine = machine,
                                           .section_count = (uint16_t)writer->headers.count,
                                           .section_names = (uint16_t)strtab,
                                           .sections_at = headers,
                                       });
  *file = (struct bytes){writer->file.items, writer->file.count};
  return true;
}
