/* An input is a BPF object. It is compiled, and run by the interpreter. */
#include "support/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  struct bytes object = {data, size};
  link_inputs(&(struct recipe){.link_flags = GRAFT_LINK_GC_SECTIONS, .root = "main"}, &object, 1);
  link_inputs(&(struct recipe){.bpf_flags = GRAFT_BPF_INTERPRET}, &object, 1);
  return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed) {
  return mutate_object(data, size, room, seed);
}
