/* An input is a .BTF section, and then a .BTF.ext section. */
#include "format/btf/btf.h"
#include "support/fuzz.h"

enum {
  LARGEST_VALUE = 64 /* its text may be hundreds of times as long */
};

static void use_types(const struct btf *btf, struct bytes value) {
  for (uint32_t id = 0; id <= btf->offsets.count + 1; id++) {
    char text[256];
    struct btf_map map;
    const char *field;
    btf_variable_type(btf, btf_type(btf, id).name);
    btf_spell(btf, id, id % 3, &(struct btf_text){0});
    btf_read_map(btf, id, &map, &field);
    /* The value ends where the input does, so a read past it is seen. */
    size_t size = min_u64(btf_size(btf, id), min_u64(value.size, LARGEST_VALUE));
    btf_print(btf, id, (struct bytes){value.data + value.size - size, size}, text, sizeof text);
  }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  struct parts parts = parts_split(data, size);
  struct heap heap = {0};
  struct arena arena = {.heap = &heap};
  struct btf btf;
  struct btf_line line;
  if (btf_open(&btf, parts.items[0])) {
    btf_find_line(&btf, btf_ext_lines(parts.items[1]), ".text", 0, 64, &line);
    if (btf_index(&btf, &arena))
      use_types(&btf, (struct bytes){data, size});
  }
  arena_free(&arena);
  parts_free(&parts);
  return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed) {
  return mutate_object(data, size, room, seed);
}
