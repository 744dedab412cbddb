/* An input is an ELF or Mach-O object, of which only the unwind tables change. */
#include "support/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  link_object((struct bytes){data, size}, (struct recipe){0});
  /* Only an image takes another processor's object beyond the reader. */
  link_inputs(&(struct recipe){.is_image = true}, &(struct bytes){data, size}, 1);
  return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed) {
  (void)room;
  return mutate_sections(data, size, seed, (const char *[]){"eh_frame", "compact_unwind", NULL});
}
