/* The header of the ELF files that the command writes. The library's writer is not public, so the
 * command starts from its own header: as a PIE, it has that of a shared object for this processor.
 */
#ifndef GRAFT_CLI_HOST_ELF_HEADER_H
#define GRAFT_CLI_HOST_ELF_HEADER_H

#include <elf.h>

/* The static linker defines it. */
extern const Elf64_Ehdr command_header __asm__("__ehdr_start");

/* It has no entry and no sections, and its program headers follow it directly. */
static inline Elf64_Ehdr shared_object_header(uint16_t segment_count) {
  Elf64_Ehdr header = command_header;
  header.e_ident[EI_OSABI] = ELFOSABI_SYSV;
  header.e_phoff = sizeof header;
  header.e_phnum = segment_count;
  header.e_entry = header.e_shoff = header.e_shnum = header.e_shstrndx = 0;
  return header;
}

#endif
