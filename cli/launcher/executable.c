/* The executable that stands in for a linked program.
 *
 * It is a real ELF file rather than a script, so that debuggers can start it, and so that the
 * program finds itself in /proc/self/exe and $ORIGIN. It needs libgraft-launch.so, and its few
 * instructions call graft_launch_start there. A note holds the record of the link.
 *
 * There are two segments. The first is read-only and ends with the instructions; the second starts
 * with the slot that they call through, which the dynamic loader fills. */
#include "host/elf_header.h"
#include "host/processor.h"
#include "launcher/launcher.h"

#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum section {
  INTERP = 1,
  NOTE,
  HASH,
  DYNSYM,
  DYNSTR,
  RELA,
  TEXT,
  GOT,
  DYNAMIC,
  SYMTAB,
  NAMES,
  SECTION_COUNT
};

enum {
  SEGMENT_COUNT = 7
};

struct buffer {
  char *bytes;
  size_t size, capacity;
};

struct file {
  struct buffer content; /* in which an offset is also an address */
  struct buffer names;   /* of sections, and of the symbol in SYMTAB */
  Elf64_Shdr sections[SECTION_COUNT];
};

/* Appends zeros if `bytes` is NULL. Returns the offset of what it appended. */
static size_t append(struct buffer *buffer, const void *bytes, size_t size) {
  if (buffer->size + size >= buffer->capacity) {
    buffer->capacity = 2 * (buffer->size + size) + 1;
    char *larger = allocate(buffer->capacity, 1);
    buffer->bytes = buffer->size ? memcpy(larger, buffer->bytes, buffer->size) : larger;
  }
  if (bytes)
    memcpy(buffer->bytes + buffer->size, bytes, size);
  buffer->size += size;
  return buffer->size - size;
}

static uint32_t append_string(struct buffer *buffer, const char *text) {
  return (uint32_t)append(buffer, text, strlen(text) + 1);
}

static void pad_to(struct buffer *buffer, size_t alignment) {
  append(buffer, NULL, -buffer->size & (alignment - 1));
}

static void add_section(struct file *file, enum section index, const char *name, Elf64_Shdr header,
                        const void *bytes, size_t size) {
  header.sh_name = append_string(&file->names, name);
  header.sh_addralign = index == NOTE ? 4 : 8;
  pad_to(&file->content, 8);
  header.sh_offset = append(&file->content, bytes, size);
  header.sh_addr = header.sh_flags & SHF_ALLOC ? header.sh_offset : 0;
  header.sh_size = size;
  file->sections[index] = header;
}

static Elf64_Shdr loaded(uint32_t type, enum section link, size_t entry_size) {
  return (Elf64_Shdr){.sh_type = type,
                      .sh_flags = SHF_ALLOC,
                      .sh_link = link,
                      .sh_info = type == SHT_DYNSYM,
                      .sh_entsize = entry_size};
}

static void add_note(struct file *file, const struct link_record *record) {
  size_t size;
  const char *text = encode_record(record, &size);
  struct buffer note = {0};
  append(&note, &(Elf64_Nhdr){sizeof RECORD_OWNER, (uint32_t)size, RECORD_VERSION},
         sizeof(Elf64_Nhdr));
  append_string(&note, RECORD_OWNER);
  pad_to(&note, 4);
  append(&note, text, size);
  pad_to(&note, 4);
  add_section(file, NOTE, ".note.graft", loaded(SHT_NOTE, 0, 0), note.bytes, note.size);
}

static void add_entry(struct buffer *dynamic, int64_t tag, uint64_t value) {
  append(dynamic, &(Elf64_Dyn){tag, {value}}, sizeof(Elf64_Dyn));
}

static bool is_cxx_runtime(const char *path) {
  return starts_with(base_name(path), "libstdc++.so") ||
         starts_with(base_name(path), "libc++.so") || starts_with(base_name(path), "libc++abi.so");
}

/* A sanitizer's runtime must be the process's first library, and looks for the C++ runtime's
 * functions only as the process starts. graft loads every other library itself. */
static void add_needed(const struct link_step *step, const char *library, struct buffer *dynamic,
                       struct buffer *strings) {
  const input_file_list *files = &step->record.files;
  for (size_t i = 0; i < files->count; i++)
    if (files->items[i].is_shared_library && is_sanitizer_runtime(files->items[i].path))
      add_entry(dynamic, DT_NEEDED, append_string(strings, files->items[i].path));
  bool has_sanitizer = dynamic->size > 0;
  for (size_t i = 0; has_sanitizer && i < files->count; i++)
    if (files->items[i].is_shared_library && is_cxx_runtime(files->items[i].path))
      add_entry(dynamic, DT_NEEDED, append_string(strings, files->items[i].path));
  add_entry(dynamic, DT_NEEDED, append_string(strings, library));
  /* Not DT_RUNPATH, which would serve no library that graft opens on the program's behalf. */
  if (step->run_path)
    add_entry(dynamic, DT_RPATH, append_string(strings, step->run_path));
}

static void add_code(struct file *file) {
  const struct entry_code *code = &host_processor.entry;
  struct buffer *content = &file->content;
  size_t page = host_processor.max_page_size;
  size_t slot = (content->size + sizeof(Elf64_Rela) + 8 + sizeof *code + page - 1) & -page;
  Elf64_Rela relocation = {slot, ELF64_R_INFO(1, host_processor.address_reloc), 0};
  add_section(file, RELA, ".rela.dyn", loaded(SHT_RELA, DYNSYM, sizeof relocation), &relocation,
              sizeof relocation);
  append(content, NULL, slot - sizeof code->instructions - content->size);
  add_section(file, TEXT, ".text",
              (Elf64_Shdr){.sh_type = SHT_PROGBITS, .sh_flags = SHF_ALLOC | SHF_EXECINSTR},
              code->instructions, sizeof code->instructions);
  add_section(file, GOT, ".got",
              (Elf64_Shdr){.sh_type = SHT_PROGBITS, .sh_flags = SHF_ALLOC | SHF_WRITE}, NULL,
              sizeof code->function);
}

static void add_dynamic_tables(struct file *file, const struct link_step *step,
                               const char *library) {
  struct buffer dynamic = {0};
  struct buffer strings = {0};
  append_string(&strings, "");
  add_needed(step, library, &dynamic, &strings);
  const uint32_t hash[] = {1, 2, 0, 0, 0}; /* one bucket, two symbols, and nothing to find */
  const Elf64_Sym symbols[2] = {[1] = {.st_name = append_string(&strings, "graft_launch_start"),
                                       .st_info = ELF64_ST_INFO(STB_GLOBAL, STT_FUNC)}};
  add_section(file, HASH, ".hash", loaded(SHT_HASH, DYNSYM, sizeof *hash), hash, sizeof hash);
  add_section(file, DYNSYM, ".dynsym", loaded(SHT_DYNSYM, DYNSTR, sizeof *symbols), symbols,
              sizeof symbols);
  add_section(file, DYNSTR, ".dynstr", loaded(SHT_STRTAB, 0, 0), strings.bytes, strings.size);
  add_code(file);

  add_entry(&dynamic, DT_HASH, file->sections[HASH].sh_addr);
  add_entry(&dynamic, DT_SYMTAB, file->sections[DYNSYM].sh_addr);
  add_entry(&dynamic, DT_SYMENT, sizeof(Elf64_Sym));
  add_entry(&dynamic, DT_STRTAB, file->sections[DYNSTR].sh_addr);
  add_entry(&dynamic, DT_STRSZ, strings.size);
  add_entry(&dynamic, DT_RELA, file->sections[RELA].sh_addr);
  add_entry(&dynamic, DT_RELASZ, sizeof(Elf64_Rela));
  add_entry(&dynamic, DT_RELAENT, sizeof(Elf64_Rela));
  add_entry(&dynamic, DT_FLAGS_1, DF_1_PIE);
  add_entry(&dynamic, DT_DEBUG, 0);
  add_entry(&dynamic, DT_NULL, 0);
  Elf64_Shdr header = loaded(SHT_DYNAMIC, DYNSTR, sizeof(Elf64_Dyn));
  header.sh_flags |= SHF_WRITE;
  add_section(file, DYNAMIC, ".dynamic", header, dynamic.bytes, dynamic.size);
}

/* GDB's `start` and `break main` need a main before the program runs. This one is at the last
 * instruction, which is never reached, and GDB adds the real one when graft announces it. */
static void add_symbols(struct file *file) {
  enum {
    LAST_INSTRUCTION_BYTES = 4
  };
  const Elf64_Sym symbols[2] = {
      [1] = {.st_name = append_string(&file->names, "main"),
             .st_info = ELF64_ST_INFO(STB_LOCAL, STT_FUNC),
             .st_shndx = TEXT,
             .st_value = file->sections[GOT].sh_addr - LAST_INSTRUCTION_BYTES}};
  add_section(file, SYMTAB, ".symtab",
              (Elf64_Shdr){.sh_type = SHT_SYMTAB,
                           .sh_link = NAMES,
                           .sh_info = COUNT_OF(symbols),
                           .sh_entsize = sizeof *symbols},
              symbols, sizeof symbols);
  /* The table holds its own name, so that goes in before the table is copied. */
  uint32_t own_name = append_string(&file->names, ".strtab");
  struct buffer names = file->names;
  add_section(file, NAMES, "", (Elf64_Shdr){.sh_type = SHT_STRTAB}, names.bytes, names.size);
  file->sections[NAMES].sh_name = own_name;
}

static Elf64_Phdr segment(uint32_t type, uint32_t flags, uint64_t start, uint64_t end,
                          uint64_t alignment) {
  return (Elf64_Phdr){type, flags, start, start, start, end - start, end - start, alignment};
}

static Elf64_Phdr segment_for(uint32_t type, uint32_t flags, const Elf64_Shdr *section) {
  return segment(type, flags, section->sh_addr, section->sh_addr + section->sh_size,
                 section->sh_addralign);
}

static void add_headers(struct file *file) {
  const Elf64_Shdr *sections = file->sections;
  uint64_t page = host_processor.max_page_size;
  const Elf64_Phdr segments[SEGMENT_COUNT] = {
      segment(PT_PHDR, PF_R, sizeof(Elf64_Ehdr), sizeof(Elf64_Ehdr) + sizeof segments, 8),
      segment_for(PT_INTERP, PF_R, &sections[INTERP]),
      segment(PT_LOAD, PF_R | PF_X, 0, sections[GOT].sh_addr, page),
      segment(PT_LOAD, PF_R | PF_W, sections[GOT].sh_addr,
              sections[DYNAMIC].sh_addr + sections[DYNAMIC].sh_size, page),
      segment_for(PT_DYNAMIC, PF_R | PF_W, &sections[DYNAMIC]),
      segment_for(PT_NOTE, PF_R, &sections[NOTE]),
      segment(PT_GNU_STACK, PF_R | PF_W, 0, 0, 16),
  };
  pad_to(&file->content, 8);
  Elf64_Ehdr header = shared_object_header(SEGMENT_COUNT);
  header.e_entry = sections[TEXT].sh_addr;
  header.e_shoff = append(&file->content, sections, sizeof file->sections);
  header.e_shnum = SECTION_COUNT;
  header.e_shstrndx = NAMES;
  memcpy(mempcpy(file->content.bytes, &header, sizeof header), segments, sizeof segments);
}

/* The old file may be running, and a watcher must never see half of the new one. */
static void replace_file(const char *path, struct buffer content) {
  const char *temporary = format_text("%s/.graft-launcher-%d", directory_of(path), (int)getpid());
  int file = open(temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0777);
  if (file < 0)
    fail("cannot create %s: %s", temporary, strerror(errno));
  bool is_written = write(file, content.bytes, content.size) == (ssize_t)content.size;
  if (close(file) == 0 && is_written && rename(temporary, path) == 0)
    return;
  int cause = errno;
  unlink(temporary);
  fail("cannot write %s: %s", path, strerror(cause));
}

static void write_make_word(FILE *out, const char *path) {
  for (; *path; path++) {
    if (*path == ' ' || *path == '#' || *path == '$')
      fputc(*path == '$' ? '$' : '\\', out);
    fputc(*path, out);
  }
}

static void write_dependencies(const struct link_step *step) {
  FILE *out = create_file(step->dependency_file);
  write_make_word(out, step->output_as_named);
  fputc(':', out);
  for (size_t i = 0; i < step->record.stamps.count; i++) {
    fputs(" \\\n  ", out);
    write_make_word(out, step->record.stamps.items[i].path);
  }
  fputc('\n', out);
  for (size_t i = 0; i < step->record.stamps.count; i++) {
    fputc('\n', out);
    write_make_word(out, step->record.stamps.items[i].path);
    fputs(":\n", out);
  }
  finish_file(out, step->dependency_file);
}

void write_executable(const struct link_step *step, const char *library) {
  struct file file = {0};
  append(&file.content, NULL, sizeof(Elf64_Ehdr) + SEGMENT_COUNT * sizeof(Elf64_Phdr));
  append_string(&file.names, "");
  add_section(&file, INTERP, ".interp", loaded(SHT_PROGBITS, 0, 0), step->interpreter,
              strlen(step->interpreter) + 1);
  add_note(&file, &step->record);
  add_dynamic_tables(&file, step, library);
  add_symbols(&file);
  add_headers(&file);
  if (step->dependency_file)
    write_dependencies(step);
  replace_file(step->output, file.content);
}
