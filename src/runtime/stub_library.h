/* Stub libraries: shared libraries that graft writes itself. They hold no code. Loading one is how
 * to get what only the dynamic loader can give, such as an address range that unwinders know. */
#ifndef GRAFT_RUNTIME_STUB_LIBRARY_H
#define GRAFT_RUNTIME_STUB_LIBRARY_H

#include "os/stub_file.h"

#include <elf.h>

enum {
  STUB_SEGMENT_COUNT = 10,
};

/* What comes before the loader's own words in an error. */
#define STUB_REFUSAL "the dynamic loader refused a stub library: "

/* A .note.gnu.property with one property of 4 bytes. */
struct property_note {
  Elf64_Nhdr header;
  char owner[4];
  uint32_t type, size, bits, padding;
};

/* The start of a stub library's file. */
struct stub_header {
  Elf64_Ehdr elf;
  Elf64_Phdr segments[STUB_SEGMENT_COUNT];
  struct property_note protection;
};

/* Fills in the ELF header, and the segments that keep the process's stack from turning executable
 * and its control-flow protection on. `address` is the one that the first PT_LOAD will have. */
void stub_header_init(struct stub_header *header, uint64_t address);
void stub_header_add(struct stub_header *header, Elf64_Phdr segment);

/* Loads `content` with dlopen's `mode`. On failure the error ends with the loader's own words.
 * Close it with library_close. */
void *stub_library_open(struct bytes content, int mode, graft_error **error);

/* The same for a file that the caller has written, and closes. */
void *stub_library_load(const struct stub_file *file, int mode, graft_error **error);

/* What was added to the addresses in the library's file. */
uint64_t stub_library_bias(void *library);

/* The zero fill of a stub library, which follows the page of its header. */
struct stub_range {
  void *library;
  uint8_t *start;
  size_t size;
};

#endif
