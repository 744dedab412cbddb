/* Just enough of ELF to judge a link. Every call checks its bounds, and answers "no" for anything
 * that is damaged or unusual. */
#ifndef GRAFT_CLI_LAUNCHER_ELF_FILE_H
#define GRAFT_CLI_LAUNCHER_ELF_FILE_H

#include "support.h"

#include <elf.h>
#include <string.h>

/* Bytes that may be unaligned, as an archive's members are. */
struct span {
  const char *data;
  size_t size;
};

/* Empty if the file cannot be mapped. It stays mapped. */
struct span map_file(const char *path);

/* Empty if the range is not inside. */
struct span slice(struct span whole, uint64_t offset, uint64_t size);

/* Copies element `index` of an array, if there is one. */
static inline bool read_element(struct span array, size_t index, void *element, size_t size) {
  if (index >= array.size / size)
    return false;
  memcpy(element, array.data + index * size, size);
  return true;
}

struct elf_file {
  struct span bytes, sections;
  struct span symbols, names; /* the names end with a NUL */
  size_t first_global;

  /* Of a shared library. */
  struct span gnu_hash, versions, dynamic;
};

/* `type` is ET_REL or ET_DYN. The file must be for the host's processor. */
bool open_elf(struct span bytes, unsigned type, struct elf_file *file);

/* NULL if the offset is outside the table. */
static inline const char *name_at(const struct elf_file *file, uint64_t offset) {
  return offset < file->names.size ? file->names.data + offset : NULL;
}

/* The raw entry of a library's version table, or zero. */
unsigned version_of(const struct elf_file *library, size_t symbol);

/* Finds the library's definition for a reference that names no version. */
bool find_definition(const struct elf_file *library, const char *name, Elf64_Sym *symbol);

#endif
