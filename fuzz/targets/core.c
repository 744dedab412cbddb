/* An input is a BPF object with CO-RE relocations, and then the BTF to resolve them against. */
#include "support/fuzz.h"

#include <graft/bpf_types.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  struct parts parts = parts_split(data, size);
  graft_session_options options = {.size = sizeof options, .memory_limit = MEMORY_LIMIT};
  graft_session *session = graft_session_new(&options, NULL);
  graft_link_options link_options = {.size = sizeof link_options, .flags = GRAFT_LINK_DEFER_START};
  graft_link *link = graft_link_new(session, &link_options, NULL);
  graft_link_add(link, "input", parts.items[0].data, parts.items[0].size, 0);
  graft_bpf_set_target_btf(link, "target", parts.items[1].data, parts.items[1].size);
  graft_link_finish(link, NULL);
  graft_session_free(session);
  parts_free(&parts);
  return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed) {
  return mutate_object(data, size, room, seed);
}
