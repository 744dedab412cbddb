#include "launcher/elf_file.h"

#include "host/processor.h"

#include <ar.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

struct mapped_file {
  const char *path;
  struct span bytes;
};

struct span map_file(const char *path) {
  /* The archives of a group are asked for many times. */
  static LIST(struct mapped_file) mapped;
  for (size_t i = 0; i < mapped.count; i++)
    if (mapped.items[i].path == path)
      return mapped.items[i].bytes;
  int file = open(path, O_RDONLY | O_CLOEXEC);
  if (file < 0)
    return (struct span){0};
  struct stat status;
  void *data = fstat(file, &status) == 0
                   ? mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_PRIVATE, file, 0)
                   : MAP_FAILED;
  close(file);
  if (data == MAP_FAILED)
    return (struct span){0};
  struct span bytes = {data, (size_t)status.st_size};
  if (bytes.data[0] == ARMAG[0])
    LIST_ADD(&mapped, (struct mapped_file){path, bytes});
  return bytes;
}

struct span slice(struct span whole, uint64_t offset, uint64_t size) {
  bool fits = size && offset <= whole.size && size <= whole.size - offset;
  return fits ? (struct span){whole.data + offset, size} : (struct span){0};
}

bool open_elf(struct span bytes, unsigned type, struct elf_file *file) {
  static const char identity[] = {ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB};
  Elf64_Ehdr header;
  if (!read_element(bytes, 0, &header, sizeof header) ||
      memcmp(header.e_ident, identity, sizeof identity) != 0 || header.e_type != type ||
      header.e_machine != host_processor.elf_machine || header.e_shentsize != sizeof(Elf64_Shdr))
    return false;
  *file = (struct elf_file){.bytes = bytes,
                            .sections =
                                slice(bytes, header.e_shoff, header.e_shnum * sizeof(Elf64_Shdr))};
  Elf64_Shdr section;
  for (size_t i = 0; read_element(file->sections, i, &section, sizeof section); i++) {
    struct span content = slice(bytes, section.sh_offset, section.sh_size);
    Elf64_Shdr names;
    if (section.sh_type != SHT_NOBITS && content.size != section.sh_size)
      return false;
    if (section.sh_type == SHT_GNU_HASH) {
      file->gnu_hash = content;
    } else if (section.sh_type == SHT_GNU_versym) {
      file->versions = content;
    } else if (section.sh_type == SHT_DYNAMIC) {
      file->dynamic = content;
    } else if (section.sh_type == (type == ET_REL ? SHT_SYMTAB : SHT_DYNSYM) &&
               read_element(file->sections, section.sh_link, &names, sizeof names)) {
      file->symbols = content;
      file->names = slice(bytes, names.sh_offset, names.sh_size);
      file->first_global = section.sh_info;
    }
  }
  return file->names.size && !file->names.data[file->names.size - 1] &&
         (type == ET_REL || file->gnu_hash.size);
}

unsigned version_of(const struct elf_file *library, size_t symbol) {
  uint16_t version = 0;
  read_element(library->versions, symbol, &version, sizeof version);
  return version;
}

static uint32_t hash_word(const struct elf_file *library, size_t index) {
  uint32_t word = 0;
  read_element(library->gnu_hash, index, &word, sizeof word);
  return word;
}

/* The table's 32-bit words are: the number of buckets, the first hashed symbol, the number of
 * 64-bit words in a filter, one more for the filter, the filter, the buckets, and each hashed
 * symbol's hash, whose low bit ends a bucket. */
bool find_definition(const struct elf_file *library, const char *name, Elf64_Sym *symbol) {
  enum {
    VERSION_HIDDEN = 0x8000
  };
  uint32_t hash = 5381;
  for (const char *at = name; *at; at++)
    hash = hash * 33 + (uint8_t)*at;
  size_t bucket_count = hash_word(library, 0);
  size_t first = hash_word(library, 1);
  size_t buckets = 4 + 2 * (size_t)hash_word(library, 2);
  size_t index = bucket_count ? hash_word(library, buckets + hash % bucket_count) : 0;
  for (; index && index >= first && read_element(library->symbols, index, symbol, sizeof *symbol);
       index++) {
    uint32_t its_hash = hash_word(library, buckets + bucket_count + index - first);
    const char *its_name = name_at(library, symbol->st_name);
    if ((its_hash | 1) == (hash | 1) && its_name && strcmp(its_name, name) == 0 &&
        symbol->st_shndx != SHN_UNDEF && !(version_of(library, index) & VERSION_HIDDEN))
      return true;
    if (its_hash & 1)
      break;
  }
  return false;
}
