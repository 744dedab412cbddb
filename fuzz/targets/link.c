/* An input is a byte of options, and then several objects and archives of any format. */
#include "support/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  if (!size)
    return REJECT;
  uint8_t options = data[0];
  struct parts parts = parts_split(data + 1, size - 1);
  struct recipe recipe = {
      .link_flags = (options & 1 ? GRAFT_LINK_GC_SECTIONS : 0) |
                    (options & 128 ? GRAFT_LINK_AS_EXECUTABLE : 0),
      .input_flags =
          (options & 2 ? GRAFT_INPUT_WHOLE_ARCHIVE : 0) | (options & 4 ? GRAFT_INPUT_HOST_ABI : 0),
      .session_flags = (options & 8 ? GRAFT_SESSION_ANONYMOUS_MEMORY : 0) |
                       (options & 64 ? GRAFT_SESSION_GDB : 0),
      .is_image = options & 16,
      .uses_process = options & 32,
      .root = "main",
      .thin_member = parts.items[0],
  };
  link_inputs(&recipe, parts.items, parts.count);
  parts_free(&parts);
  return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed) {
  return mutate_object(data, size, room, seed);
}
