/* Shared libraries that graft writes itself. They hold no code: loading one is how to ask glibc for
 * what only its loader can give, such as an address range that unwinders know. */
#ifndef GRAFT_RUNTIME_STUB_LIBRARY_H
#define GRAFT_RUNTIME_STUB_LIBRARY_H

#include "base/bytes.h"

#include <elf.h>
#include <graft/graft.h>

enum {
  STUB_SEGMENT_COUNT = 8,
  STUB_PATH_BYTES = 1280,
};

/* What comes before the loader's own words in an error. */
#define STUB_REFUSAL "the dynamic loader refused a stub library: "

/* The start of a stub library's file. */
struct stub_header {
  Elf64_Ehdr elf;
  Elf64_Phdr segments[STUB_SEGMENT_COUNT];
};

/* Fills in the ELF header, and a first segment that keeps the stack from turning executable. */
void stub_header_init(struct stub_header *header);
void stub_header_add(struct stub_header *header, Elf64_Phdr segment);

/* A stub library that has a path for a while, which no other has had. */
struct stub_file {
  char path[STUB_PATH_BYTES];
  int descriptor;
  bool is_on_disk;
};

bool stub_file_write(struct bytes content, struct stub_file *file, graft_error **error);
void stub_file_close(const struct stub_file *file);

/* Loads `content` with dlopen's `mode`. On failure the error ends with the loader's own words.
 * Close it with library_close. */
void *stub_library_open(struct bytes content, int mode, graft_error **error);

/* What was added to the addresses in the library's file. */
uint64_t stub_library_bias(void *library);

#endif
