/* An input is an ELF object. One for AArch64 is linked as an image. */
#include "support/fuzz.h"

#include <elf.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  struct bytes object = {data, size};
  if (!bytes_start_with(object, ELFMAG, SELFMAG))
    return REJECT;
  Elf64_Ehdr header = {0};
  bool is_image = bytes_read(object, 0, &header, sizeof header) && header.e_machine == EM_AARCH64;
  link_object(object, (struct recipe){.session_flags = is_image ? 0 : GRAFT_SESSION_GDB,
                                      .is_image = is_image});
  /* Only a plain link has raw relocations. */
  if (header.e_machine == EM_X86_64)
    link_object(object, (struct recipe){.is_plain = true});
  return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed) {
  return mutate_object(data, size, room, seed);
}
