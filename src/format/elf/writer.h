/* Writing an ELF file that has sections and no segments, in a graph's arena.
 *
 * After a failure the calls do nothing and the graph has the error, so only elf_writer_finish needs
 * to be checked. */
#ifndef GRAFT_FORMAT_ELF_WRITER_H
#define GRAFT_FORMAT_ELF_WRITER_H

#include "format/elf/layout.h"
#include "graph/graph.h"

struct elf_writer {
  graft_graph *graph;
  VECTOR(uint8_t) file;
  VECTOR(uint8_t) strings;    /* the names of sections and symbols alike */
  VECTOR(Elf64_Shdr) headers; /* the caller may still change those that it added */
  VECTOR(Elf64_Sym) symbols;
  uint32_t local_count;
};

/* Starts with the null section and the null symbol. */
void elf_writer_start(struct elf_writer *writer, graft_graph *graph);

/* Copies header.sh_size bytes of `content`, unless that is NULL. Sets sh_name and sh_offset, and
 * returns the section's index. */
uint32_t elf_writer_add_section(struct elf_writer *writer, const char *name, Elf64_Shdr header,
                                const void *content);

/* Locals must come first. `name` may be NULL. Sets st_name, and returns the symbol's index. */
uint32_t elf_writer_add_symbol(struct elf_writer *writer, const char *name, Elf64_Sym symbol);

/* Adds .symtab and .strtab, links each relocation section to .symtab, and writes the headers. */
bool elf_writer_finish(struct elf_writer *writer, uint16_t type, uint16_t machine,
                       struct bytes *file);

#endif
