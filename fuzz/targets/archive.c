/* An input is an archive, and then what each member of a thin one holds. */
#include "format/archive.h"
#include "support/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  if (!archive_has_magic((struct bytes){data, size}))
    return REJECT;
  struct parts parts = parts_split(data, size);
  struct recipe recipe = {.root = "main", .thin_member = parts.items[1]};
  link_inputs(&recipe, parts.items, 1);
  recipe.input_flags = GRAFT_INPUT_WHOLE_ARCHIVE;
  link_inputs(&recipe, parts.items, 1);
  parts_free(&parts);
  return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed) {
  return mutate_object(data, size, room, seed);
}
