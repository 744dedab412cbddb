#include "host/empty_library.h"

#include "host/elf_header.h"
#include "host/processor.h"

#include <elf.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
  STACK_SEGMENT = 2,
  TLS_SEGMENT,
  NOTE_SEGMENT,
  PROPERTY_SEGMENT,
  SEGMENT_GNU_PROPERTY = 0x6474e553, /* PT_GNU_PROPERTY, which old headers lack */
};

struct empty_library {
  Elf64_Ehdr header;
  Elf64_Phdr segments[PROPERTY_SEGMENT + 1];
  Elf64_Dyn dynamic[3];
  Elf64_Sym no_symbol; /* also serves as the empty string table */
  uint64_t properties[16];
};

#define DYNAMIC_AT offsetof(struct empty_library, dynamic)
#define NO_SYMBOL_AT offsetof(struct empty_library, no_symbol)

static const struct empty_library plain = {
    .segments = {{.p_type = PT_LOAD,
                  .p_flags = PF_R | PF_W,
                  .p_filesz = sizeof plain,
                  .p_memsz = sizeof plain},
                 {.p_type = PT_DYNAMIC,
                  .p_flags = PF_R | PF_W,
                  .p_offset = DYNAMIC_AT,
                  .p_vaddr = DYNAMIC_AT,
                  .p_filesz = sizeof plain.dynamic,
                  .p_memsz = sizeof plain.dynamic},
                 [STACK_SEGMENT] = {.p_type = PT_GNU_STACK, .p_flags = PF_R | PF_W}},
    .dynamic = {{DT_SYMTAB, {NO_SYMBOL_AT}}, {DT_STRTAB, {NO_SYMBOL_AT}}, {DT_NULL, {0}}},
};

/* With control-flow protection on, the loader takes only libraries that are marked for it. */
static void copy_properties(struct empty_library *library) {
  const char *start = (const char *)&command_header;
  __asm__("" : "+r"(start)); /* the compiler takes the header for all there is */
  const Elf64_Phdr *segments = (const Elf64_Phdr *)(start + command_header.e_phoff);
  for (size_t i = 0; i < command_header.e_phnum; i++) {
    Elf64_Phdr note = segments[i];
    if (note.p_type != SEGMENT_GNU_PROPERTY || note.p_filesz > sizeof library->properties)
      continue;
    memcpy(library->properties, start + note.p_vaddr, note.p_filesz);
    note.p_offset = note.p_vaddr = offsetof(struct empty_library, properties);
    library->segments[NOTE_SEGMENT] = library->segments[PROPERTY_SEGMENT] = note;
    library->segments[NOTE_SEGMENT].p_type = PT_NOTE;
  }
}

int write_empty_library(bool wants_exec_stack, uint64_t tls_alignment) {
  struct empty_library library = plain;
  library.segments[0].p_align = host_processor.max_page_size;
  library.header = shared_object_header(COUNT_OF(library.segments));
  copy_properties(&library);
  if (wants_exec_stack)
    library.segments[STACK_SEGMENT].p_flags |= PF_X;
  if (tls_alignment)
    library.segments[TLS_SEGMENT] =
        (Elf64_Phdr){.p_type = PT_TLS, .p_flags = PF_R, .p_memsz = 1, .p_align = tls_alignment};
  int file = memfd_create("graft-empty-library", 0);
  if (file < 0 || write(file, &library, sizeof library) == sizeof library)
    return file;
  close(file);
  return -1;
}
