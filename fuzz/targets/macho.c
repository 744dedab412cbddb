/* An input is a Mach-O object, or a universal file. */
#include "support/fuzz.h"

#include <elf.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  struct bytes object = {data, size};
  if (bytes_start_with(object, ELFMAG, SELFMAG))
    return REJECT;
  link_object(object, (struct recipe){.session_flags = GRAFT_SESSION_GDB});
  /* Only an image takes another processor's object beyond the reader. */
  link_inputs(&(struct recipe){.is_image = true}, &object, 1);
  return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed) {
  return mutate_object(data, size, room, seed);
}
