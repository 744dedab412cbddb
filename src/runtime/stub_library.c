#include "runtime/stub_library.h"

#include "base/elf_header.h"
#include "base/error.h"
#include "os/host.h"
#include "os/lock.h"
#include "os/scratch_file.h"
#include "runtime/libraries.h"

#include <dlfcn.h>
#include <link.h>

/* Old C libraries' <elf.h> lacks these. */
enum {
  SEGMENT_GNU_PROPERTY = 0x6474e553,
  NOTE_GNU_PROPERTY = 5,
};

void stub_header_init(struct stub_header *header, uint64_t address) {
  *header = (struct stub_header){
      .protection = {.header = {sizeof "GNU", 4 * sizeof(uint32_t), NOTE_GNU_PROPERTY},
                     .owner = "GNU",
                     .type = host_processor.protection_property,
                     .size = sizeof(uint32_t),
                     .bits = host_processor.protection_bits}};
  stub_header_add(header, (Elf64_Phdr){.p_type = PT_GNU_STACK, .p_flags = PF_R | PF_W});
  /* Which of these two segments a loader reads depends on its age and its processor. */
  Elf64_Phdr note = {.p_type = PT_NOTE,
                     .p_flags = PF_R,
                     .p_offset = offsetof(struct stub_header, protection),
                     .p_vaddr = address + offsetof(struct stub_header, protection),
                     .p_filesz = sizeof header->protection,
                     .p_memsz = sizeof header->protection,
                     .p_align = 8};
  stub_header_add(header, note);
  note.p_type = SEGMENT_GNU_PROPERTY;
  stub_header_add(header, note);
}

void stub_header_add(struct stub_header *header, Elf64_Phdr segment) {
  uint16_t count = header->elf.e_phnum;
  header->segments[count] = segment;
  elf_header_write(&header->elf, (struct elf_header_fields){ET_DYN, host_processor.elf_machine,
                                                            .segment_count = count + 1});
}

void *stub_library_load(const struct stub_file *file, int mode, graft_error **error) {
  const char *path = file->path;
  fork_block();
  void *library = dlopen(path, mode);
  fork_unblock();
  if (library) {
    /* The path is about to name some other file. Debuggers pass over a library that has none. */
    library_map(library)->l_name[0] = '\0';
    return library;
  }
  const char *cause = dlerror();
  size_t length = strlen(path);
  if (!strncmp(cause, path, length) && cause[length] == ':')
    cause += length + 2;
  error_set(error, GRAFT_ERROR_SYSTEM, STUB_REFUSAL "%s", cause);
  /* glibc abandons a library's first mapping if a later one fails. */
  scratch_file_unmap_all(file->descriptor);
  return NULL;
}

void *stub_library_open(struct bytes content, int mode, graft_error **error) {
  struct stub_file file;
  if (!stub_file_write(content, &file, error))
    return NULL;
  void *library = stub_library_load(&file, mode, error);
  stub_file_close(&file);
  return library;
}

uint64_t stub_library_bias(void *library) {
  return library_map(library)->l_addr;
}
