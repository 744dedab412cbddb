/* These find sections without the library's readers, which would refuse most of a corpus. */
#include "support/fuzz.h"

#include <elf.h>
#include <stdlib.h>

enum {
  MAX_REGIONS = 128,
  LONGEST_WINDOW = 64,
};

struct regions {
  struct bytes file;
  const char *const *words; /* NULL for every section */
  struct bytes items[MAX_REGIONS];
  size_t count;
};

static bool is_wanted(const struct regions *regions, struct bytes name) {
  for (const char *const *word = regions->words; word && *word; word++)
    if (memmem(name.data, strnlen((const char *)name.data, name.size), *word, strlen(*word)))
      return true;
  return !regions->words;
}

static void add_region(struct regions *regions, uint64_t offset, uint64_t size) {
  if (size && regions->count < MAX_REGIONS)
    regions->count += bytes_slice(regions->file, offset, size, &regions->items[regions->count]);
}

static void find_elf_sections(struct regions *regions) {
  struct bytes file = regions->file;
  Elf64_Ehdr header;
  Elf64_Shdr names;
  Elf64_Shdr section;
  if (!bytes_read(file, 0, &header, sizeof header) ||
      !bytes_read(file, header.e_shoff + header.e_shstrndx * sizeof names, &names, sizeof names))
    return;
  for (size_t i = 0; i < header.e_shnum && bytes_read(file, header.e_shoff + i * sizeof section,
                                                      &section, sizeof section);
       i++) {
    uint64_t name = names.sh_offset + section.sh_name;
    if (name < file.size && is_wanted(regions, (struct bytes){file.data + name, file.size - name}))
      add_region(regions, section.sh_offset, section.sh_size);
  }
}

/* An object's sections are all in its first load command. */
static void find_macho_sections(struct regions *regions) {
  enum {
    COUNT_AT = 96,
    SECTIONS_AT = 104,
  };
  struct {
    uint8_t name[16], segment[16];
    uint64_t address, size;
    uint32_t offset, alignment, relocations, relocation_count, rest[4];
  } section;
  uint32_t count = 0;
  bytes_read(regions->file, COUNT_AT, &count, sizeof count);
  for (size_t i = 0; i < count && bytes_read(regions->file, SECTIONS_AT + i * sizeof section,
                                             &section, sizeof section);
       i++) {
    if (is_wanted(regions, (struct bytes){section.name, sizeof section.name})) {
      add_region(regions, section.offset, section.size);
      add_region(regions, section.relocations, 8 * (uint64_t)section.relocation_count);
    }
  }
}

static void mutate_window(uint8_t *data, size_t size, unsigned *seed) {
  size_t start = (size_t)rand_r(seed) % size;
  size_t length = min_u64(size - start, 1 + (size_t)rand_r(seed) % LONGEST_WINDOW);
  LLVMFuzzerMutate(data + start, length, length);
}

size_t mutate_sections(uint8_t *data, size_t size, unsigned seed, const char *const *words) {
  struct regions regions = {.file = {data, size}, .words = words};
  if (bytes_start_with(regions.file, ELFMAG, SELFMAG))
    find_elf_sections(&regions);
  else if (bytes_start_with(regions.file, "\xcf\xfa\xed\xfe", 4))
    find_macho_sections(&regions);
  struct bytes region =
      regions.count ? regions.items[(size_t)rand_r(&seed) % regions.count] : regions.file;
  if (region.size)
    mutate_window(data + (region.data - data), region.size, &seed);
  return size;
}

size_t mutate_object(uint8_t *data, size_t size, size_t room, unsigned seed) {
  int choice = rand_r(&seed) % 16;
  if (!size || choice == 0)
    return LLVMFuzzerMutate(data, size, room);
  if (choice < 8)
    return mutate_sections(data, size, seed, NULL);
  /* Only on the whole input does libFuzzer find the operands of the comparisons that it saw. */
  if (choice < 10)
    LLVMFuzzerMutate(data, size, size);
  else
    mutate_window(data, size, &seed);
  return size;
}
