/* A trial link costs as much as the link that the executable then makes, which doubles the time to
 * a test's first result. Most links are plain enough to be judged from their symbol tables alone,
 * in a tenth of that time. This does so in ld's order, and only ever answers "certainly sound". At
 * the first thing that is unusual or wrong it gives up, and the trial link decides. */
#include "host/processor.h"
#include "launcher/elf_file.h"
#include "launcher/launcher.h"
#include "line/search.h"

#include <ar.h>
#include <stdlib.h>

enum name_flag {
  IS_DEFINED = 1 << 0, /* by an object */
  IS_STRONG = 1 << 1,  /* and not weakly */
  IS_NEEDED = 1 << 2,
  IS_IN_LIBRARY = 1 << 3,
  IS_HIDDEN = 1 << 4,
  IS_NEEDED_BY_LIBRARY = 1 << 5,
  AS_THREAD_LOCAL = 1 << 6, /* some file takes it for one */
  AS_ORDINARY = 1 << 7,     /* some file does not */
};

struct name {
  const char *text; /* NULL in an empty slot */
  uint32_t hash;
  uint16_t flags;
  uint16_t libraries_tried;
};

struct check {
  bool is_pie;
  struct name *slots;
  size_t mask, count;
  LIST(const char *) needed;
  LIST(struct elf_file) libraries; /* that ld would keep */
  uint64_t total_size;
  size_t object_count;
};

/* ---- Names ---- */

static uint32_t hash_name(const char *text) {
  const uint64_t multiplier = 0x9e3779b97f4a7c15;
  size_t length = strlen(text);
  uint64_t hash = length;
  uint64_t word = 0;
  if (length < sizeof word)
    memcpy(&word, text, length);
  else
    memcpy(&word, text + length - sizeof word, sizeof word);
  for (size_t at = 0; at + sizeof word < length; at += sizeof word) {
    uint64_t next;
    memcpy(&next, text + at, sizeof next);
    hash = (hash ^ (hash >> 32) ^ next) * multiplier;
  }
  return (uint32_t)(((hash ^ (hash >> 32) ^ word) * multiplier) >> 32);
}

/* The name's slot, or the empty one where it belongs. */
static struct name *slot_for(const struct check *check, const char *text, uint32_t hash) {
  for (size_t at = hash;; at++) {
    struct name *slot = &check->slots[at & check->mask];
    if (!slot->text || (slot->hash == hash && strcmp(slot->text, text) == 0))
      return slot;
  }
}

static void reserve_names(struct check *check, size_t extra) {
  struct check old = *check;
  while (check->mask / 4 * 3 <= check->count + extra)
    check->mask = 2 * check->mask + 1;
  if (check->mask == old.mask)
    return;
  check->slots = allocate(check->mask + 1, sizeof *check->slots);
  for (size_t i = 0; old.slots && i <= old.mask; i++)
    if (old.slots[i].text)
      *slot_for(check, old.slots[i].text, old.slots[i].hash) = old.slots[i];
}

static struct name *enter_name(struct check *check, const char *text) {
  uint32_t hash = hash_name(text);
  struct name *slot = slot_for(check, text, hash);
  if (!slot->text) {
    *slot = (struct name){.text = text, .hash = hash};
    check->count++;
  }
  return slot;
}

static unsigned flag_for_type(const Elf64_Sym *symbol) {
  return ELF64_ST_TYPE(symbol->st_info) == STT_TLS ? AS_THREAD_LOCAL : AS_ORDINARY;
}

static void note_need(struct check *check, struct name *name) {
  if (!(name->flags & (IS_NEEDED | IS_DEFINED)))
    LIST_ADD(&check->needed, name->text);
  name->flags |= IS_NEEDED;
}

/* Whether the name is needed, and neither an object nor one of the libraries so far defines it. */
static bool is_missing(const struct check *check, struct name *name) {
  if (name->flags & IS_HIDDEN) /* which no library can supply */
    return (name->flags & (IS_NEEDED | IS_DEFINED)) == IS_NEEDED;
  while ((name->flags & (IS_NEEDED | IS_DEFINED | IS_IN_LIBRARY)) == IS_NEEDED) {
    Elf64_Sym symbol;
    if (name->libraries_tried == check->libraries.count)
      return true;
    /* Protected data may be out of the program's reach, so it stays missing. */
    if (find_definition(&check->libraries.items[name->libraries_tried++], name->text, &symbol) &&
        ELF64_ST_VISIBILITY(symbol.st_other) == STV_DEFAULT)
      name->flags |= IS_IN_LIBRARY | flag_for_type(&symbol);
  }
  return false;
}

/* ---- Objects ---- */

static bool has_plain_relocations(const struct check *check, const struct elf_file *object,
                                  struct span table) {
  Elf64_Rela relocation;
  size_t symbol_count = object->symbols.size / sizeof(Elf64_Sym);
  for (size_t i = 0; read_element(table, i, &relocation, sizeof relocation); i++)
    if (!is_plain_relocation(ELF64_R_TYPE(relocation.r_info), check->is_pie) ||
        ELF64_R_SYM(relocation.r_info) >= symbol_count)
      return false;
  return true;
}

static bool has_plain_sections(struct check *check, const struct elf_file *object) {
  enum {
    MOST_BYTES = 1 << 30, /* beyond which an address may be out of reach */
    CODE = SHF_ALLOC | SHF_EXECINSTR,
  };
  Elf64_Shdr section;
  for (size_t i = 0; read_element(object->sections, i, &section, sizeof section); i++) {
    /* Code that is not loaded is a request for an executable stack. */
    if ((section.sh_flags & SHF_EXECINSTR) && (section.sh_flags & (CODE | SHF_WRITE)) != CODE)
      return false;
    if (section.sh_flags & SHF_ALLOC) {
      check->total_size += section.sh_size + section.sh_addralign;
      if ((section.sh_size | section.sh_addralign | check->total_size) >= MOST_BYTES)
        return false;
    }
    if (!(section.sh_flags & SHF_INFO_LINK) && section.sh_type != SHT_RELA &&
        section.sh_type != SHT_REL)
      continue;
    Elf64_Shdr target;
    if (section.sh_type != SHT_RELA ||
        !read_element(object->sections, section.sh_info, &target, sizeof target))
      return false;
    if ((target.sh_flags & SHF_ALLOC) &&
        !has_plain_relocations(check, object,
                               slice(object->bytes, section.sh_offset, section.sh_size)))
      return false;
  }
  return true;
}

static bool add_global(struct check *check, const struct elf_file *object,
                       const Elf64_Sym *symbol) {
  const char *text = name_at(object, symbol->st_name);
  Elf64_Shdr section;
  /* This leaves out absolute and common symbols, and so GCC's LTO objects too. */
  if (!text || symbol->st_shndx >= SHN_LORESERVE ||
      !read_element(object->sections, symbol->st_shndx, &section, sizeof section))
    return false;
  struct name *name = enter_name(check, text);
  bool is_strong = ELF64_ST_BIND(symbol->st_info) == STB_GLOBAL;
  name->flags |= flag_for_type(symbol);
  if (ELF64_ST_VISIBILITY(symbol->st_other) != STV_DEFAULT)
    name->flags |= IS_HIDDEN;
  if (symbol->st_shndx == SHN_UNDEF) {
    if (is_strong)
      note_need(check, name);
    return true;
  }
  if (!(section.sh_flags & SHF_ALLOC) || (is_strong && (name->flags & IS_STRONG)))
    return false;
  name->flags |= IS_DEFINED | (is_strong ? IS_STRONG : 0);
  return true;
}

static bool add_object(struct check *check, struct span bytes) {
  struct elf_file object;
  if (!open_elf(bytes, ET_REL, &object) || !has_plain_sections(check, &object) ||
      memchr(object.names.data, '@', object.names.size)) /* a symbol with a version */
    return false;
  check->object_count++;
  size_t count = object.symbols.size / sizeof(Elf64_Sym);
  reserve_names(check, count > object.first_global ? count - object.first_global : 0);
  Elf64_Sym symbol;
  for (size_t i = object.first_global; read_element(object.symbols, i, &symbol, sizeof symbol); i++)
    if (!add_global(check, &object, &symbol))
      return false;
  return true;
}

/* ---- Archives ---- */

static struct span member_at(struct span archive, uint64_t offset, struct ar_hdr *header) {
  if (!read_element(slice(archive, offset, sizeof *header), 0, header, sizeof *header))
    return (struct span){0};
  header->ar_fmag[0] = '\0'; /* which follows the size */
  return slice(archive, offset + sizeof *header,
               strtoull((const char *)header + offsetof(struct ar_hdr, ar_size), NULL, 10));
}

static uint32_t big_endian_word(struct span words, size_t index) {
  uint32_t word = 0;
  read_element(words, index, &word, sizeof word);
  return __builtin_bswap32(word);
}

/* GNU's index is a count, each symbol's member, and the symbols' names. */
static bool add_archive(struct check *check, struct span archive) {
  struct ar_hdr header;
  struct span index = member_at(archive, SARMAG, &header);
  size_t count = big_endian_word(index, 0);
  struct span names = slice(index, 4 * (count + 1), index.size - 4 * (count + 1));
  if (!names.size || memcmp(header.ar_name, "/ ", 2) != 0 || names.data[names.size - 1] ||
      memchr(names.data, '@', names.size))
    return false;
  struct name *entries = allocate(count, sizeof *entries);
  const char *text = names.data;
  for (size_t i = 0; i < count; i++, text += strlen(text) + 1) {
    if (text >= names.data + names.size)
      return false;
    entries[i] = (struct name){.text = text, .hash = hash_name(text)};
  }
  for (size_t known_needs = 0; known_needs != check->needed.count;) {
    known_needs = check->needed.count;
    for (size_t i = 0; i < count; i++) {
      if (!is_missing(check, slot_for(check, entries[i].text, entries[i].hash)))
        continue;
      if (!add_object(check, member_at(archive, big_endian_word(index, i + 1), &header)) ||
          is_missing(check, slot_for(check, entries[i].text, entries[i].hash)))
        return false;
    }
  }
  return true;
}

/* ---- Shared libraries ---- */

/* Those that are in the usual places, or beside the library. */
static bool has_its_dependencies(const struct elf_file *library, const char *path) {
  Elf64_Dyn entry;
  for (size_t i = 0; read_element(library->dynamic, i, &entry, sizeof entry); i++) {
    if (entry.d_tag == DT_FLAGS_1 && (entry.d_un.d_val & (DF_1_PIE | DF_1_NOOPEN | DF_1_INITFIRST)))
      return false;
    if (entry.d_tag != DT_NEEDED)
      continue;
    const char *name = name_at(library, entry.d_un.d_val);
    if (!name)
      return false;
    if (!is_regular_file(format_text("%s/%s", directory_of(path), name)) &&
        !search_library(format_text(":%s", name), false))
      return false;
  }
  return true;
}

/* A reference with a version is to one of the library's own dependencies. */
static bool add_library_needs(struct check *check, const struct elf_file *library) {
  Elf64_Sym symbol;
  for (size_t i = 1; read_element(library->symbols, i, &symbol, sizeof symbol); i++) {
    if (symbol.st_shndx != SHN_UNDEF || ELF64_ST_BIND(symbol.st_info) != STB_GLOBAL ||
        version_of(library, i) > VER_NDX_GLOBAL)
      continue;
    const char *text = name_at(library, symbol.st_name);
    if (!text || ELF64_ST_TYPE(symbol.st_info) == STT_TLS)
      return false;
    reserve_names(check, 1);
    struct name *name = enter_name(check, text);
    name->flags |= IS_NEEDED_BY_LIBRARY | AS_ORDINARY;
    note_need(check, name);
  }
  return true;
}

/* Also forgets the names that are no longer missing. */
static bool defines_a_missing_name(struct check *check, const struct elf_file *library) {
  bool defines_one = false;
  size_t kept = 0;
  for (size_t i = 0; i < check->needed.count; i++) {
    const char *text = check->needed.items[i];
    struct name *name = enter_name(check, text);
    if (!is_missing(check, name))
      continue;
    check->needed.items[kept++] = text;
    if (!defines_one && !(name->flags & IS_HIDDEN))
      defines_one = find_definition(library, text, &(Elf64_Sym){0});
  }
  check->needed.count = kept;
  return defines_one;
}

static bool add_library(struct check *check, const struct input_file *file, struct span bytes) {
  struct elf_file library;
  if (!open_elf(bytes, ET_DYN, &library) || check->libraries.count == UINT16_MAX)
    return false;
  if ((file->flags & GRAFT_INPUT_AS_NEEDED) && !defines_a_missing_name(check, &library))
    return true;
  LIST_ADD(&check->libraries, library);
  return has_its_dependencies(&library, file->path) && add_library_needs(check, &library);
}

/* ---- The link ---- */

static bool is_archive(struct span bytes) {
  return bytes.size >= SARMAG && memcmp(bytes.data, ARMAG, SARMAG) == 0;
}

static bool add_file(struct check *check, const struct input_file *file) {
  if (file->flags & GRAFT_INPUT_FALLBACK)
    return true; /* if it is needed, a name stays missing */
  struct span bytes = map_file(file->path);
  if (file->is_shared_library)
    return add_library(check, file, bytes);
  if (!is_archive(bytes))
    return add_object(check, bytes);
  return !(file->flags & GRAFT_INPUT_WHOLE_ARCHIVE) && add_archive(check, bytes);
}

/* Goes over the group that ends at `last` again. If that takes anything, the link is not plain.
 * graft would not go back to an as-needed library there, so a need for one goes straight to ld. */
static bool is_group_complete(struct check *check, const struct input_file *first,
                              const struct input_file *last) {
  const struct input_file *file = last;
  while (file > first && file[-1].group == last->group)
    file--;
  for (size_t known = check->object_count; file <= last; file++) {
    struct span bytes = map_file(file->path);
    struct elf_file library;
    if (open_elf(bytes, ET_DYN, &library) && defines_a_missing_name(check, &library))
      fail("%s is needed only on a second pass over its group", file->path);
    if (is_archive(bytes) && !(file->flags & GRAFT_INPUT_FALLBACK) && !add_archive(check, bytes))
      return false;
    if (check->object_count != known)
      return false;
  }
  return true;
}

static bool has_plain_options(const word_list *options) {
  static const char *const plain[] = {"--export-dynamic", "--no-export-dynamic", "--gc-sections",
                                      "--no-gc-sections", NULL};
  for (size_t i = 0; i < options->count; i++)
    if (!is_among(options->items[i], plain))
      return false;
  return true;
}

static bool is_sound(const struct check *check, struct name *name) {
  /* Both linkers supply these. */
  static const char *const supplied[] = {"_GLOBAL_OFFSET_TABLE_", "__dso_handle",   "atexit",
                                         "at_quick_exit",         "pthread_atfork", NULL};
  if (is_missing(check, name))
    return is_among(name->text, supplied) && !(name->flags & IS_NEEDED_BY_LIBRARY);
  unsigned flags = name->flags;
  if ((flags & AS_THREAD_LOCAL) && (flags & AS_ORDINARY))
    return false;
  bool is_imported = (flags & IS_IN_LIBRARY) && !(flags & IS_DEFINED);
  if ((flags & IS_HIDDEN) && (flags & IS_NEEDED_BY_LIBRARY))
    return false;
  /* graft refuses transactional memory. */
  return !is_imported || !starts_with(name->text, "_ITM_");
}

bool is_certainly_sound(const struct link_step *step) {
  struct check check = {.is_pie = step->is_pie};
  if (!has_plain_options(&step->record.options))
    return false;
  reserve_names(&check, 1);
  note_need(&check, enter_name(&check, "main"));
  const struct input_file *files = step->record.files.items;
  for (const struct input_file *file = files; file < files + step->record.files.count; file++) {
    if (!add_file(&check, file))
      return false;
    if ((file->flags & GRAFT_INPUT_ENDS_GROUP) && !is_group_complete(&check, files, file))
      return false;
  }
  for (size_t i = 0; i <= check.mask; i++)
    if (check.slots[i].text && !is_sound(&check, &check.slots[i]))
      return false;
  /* libgcov's version must be compared with the objects'. */
  return !slot_for(&check, "__gcov_init", hash_name("__gcov_init"))->text;
}
