#include "format/elf/shared_library.h"

#include "format/elf/layout.h"

enum {
  DYNAMIC_SYMBOLS = 11,         /* SHT_DYNSYM */
  SYMBOL_VERSIONS = 0x6fffffff, /* SHT_GNU_versym */
  VERSION_HIDDEN = 0x8000,
};

struct tables {
  struct bytes symbols, names, versions;
};

static bool read_section(struct bytes file, const Elf64_Ehdr *header, uint32_t index,
                         Elf64_Shdr *section) {
  return bytes_read(file, header->e_shoff + (uint64_t)index * sizeof *section, section,
                    sizeof *section);
}

static bool find_tables(struct bytes file, struct tables *tables) {
  Elf64_Ehdr header;
  if (!bytes_read(file, 0, &header, sizeof header))
    return false;
  for (uint32_t i = 0; i < header.e_shnum; i++) {
    Elf64_Shdr section;
    Elf64_Shdr names;
    if (!read_section(file, &header, i, &section))
      return false;
    if (section.sh_type == SYMBOL_VERSIONS &&
        !bytes_slice(file, section.sh_offset, section.sh_size, &tables->versions))
      return false;
    if (section.sh_type == DYNAMIC_SYMBOLS &&
        !(read_section(file, &header, section.sh_link, &names) &&
          bytes_slice(file, section.sh_offset, section.sh_size, &tables->symbols) &&
          bytes_slice(file, names.sh_offset, names.sh_size, &tables->names)))
      return false;
  }
  return tables->names.size && !tables->names.data[tables->names.size - 1];
}

bool elf_library_defines_any(struct bytes file,
                             bool (*is_wanted)(void *context, const char *name, bool is_default),
                             void *context) {
  struct tables tables = {0};
  if (!find_tables(file, &tables))
    return true;
  Elf64_Sym symbol;
  for (uint64_t i = 1; bytes_read(tables.symbols, i * sizeof symbol, &symbol, sizeof symbol); i++) {
    if (symbol.st_shndx == SHN_UNDEF || ELF64_ST_BIND(symbol.st_info) == STB_LOCAL)
      continue;
    uint16_t version = 0;
    bytes_read(tables.versions, i * sizeof version, &version, sizeof version);
    if (symbol.st_name >= tables.names.size ||
        is_wanted(context, (const char *)tables.names.data + symbol.st_name,
                  !(version & VERSION_HIDDEN)))
      return true;
  }
  return false;
}
