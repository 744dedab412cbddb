/* An input is bare BPF instructions. They are compiled, and run by the interpreter. */
#include "support/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  struct recipe recipe = {.bpf_code = {data, size - size % 8}};
  link_inputs(&recipe, NULL, 0);
  recipe.bpf_flags = GRAFT_BPF_INTERPRET;
  link_inputs(&recipe, NULL, 0);
  return 0;
}
