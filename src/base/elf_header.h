/* The one writer of ELF file headers. It is in base/ because the runtime writes stub libraries and
 * may not include format/. It uses no ELF types, so it goes with <elf.h> and with our own. */
#ifndef GRAFT_BASE_ELF_HEADER_H
#define GRAFT_BASE_ELF_HEADER_H

#include <stdint.h>

enum {
  ELF_HEADER_BYTES = 64
};

/* What differs between the 64-bit little-endian files that graft writes. */
struct elf_header_fields {
  uint16_t type;          /* e_type */
  uint16_t machine;       /* e_machine */
  uint16_t segment_count; /* program headers, which follow the file header directly */
  uint16_t section_count;
  uint16_t section_names; /* the index of the section that holds the sections' names */
  uint64_t sections_at;   /* the file offset of the section headers */
};

/* Writes ELF_HEADER_BYTES bytes. */
void elf_header_write(void *header, struct elf_header_fields fields);

#endif
