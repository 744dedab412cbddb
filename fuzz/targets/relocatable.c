/* An input is a byte of options, and then BPF objects and archives to link into one object. graft
 * must read what it writes, and write the same again. */
#include "support/fuzz.h"

#include <graft/relocatable.h>
#include <stdlib.h>

static graft_module *link_object_file(graft_session *session, uint8_t options,
                                      const struct bytes *inputs, size_t count,
                                      graft_error **error) {
  graft_link_options link_options = {.size = sizeof link_options,
                                     .flags = options & 1 ? GRAFT_LINK_GC_SECTIONS : 0};
  graft_relocatable_options ours = {sizeof ours,
                                    options & 2 ? GRAFT_RELOCATABLE_LOWER_JUMP_TABLES : 0};
  graft_link *link = graft_link_new(session, &link_options, error);
  graft_link_as_relocatable(link, &ours);
  for (size_t i = 0; i < count; i++)
    graft_link_add(link, "input", inputs[i].data, inputs[i].size, 0);
  return graft_link_finish(link, error);
}

static struct bytes bytes_of(const graft_module *module) {
  struct bytes bytes = {0};
  bytes.data = graft_relocatable_bytes(module, &bytes.size);
  return bytes;
}

static void check_output(graft_session *session, uint8_t options, const struct parts *parts,
                         struct bytes output) {
  graft_error *error = NULL;
  struct bytes again =
      bytes_of(link_object_file(session, options, parts->items, parts->count, &error));
  if (again.data &&
      (again.size != output.size || memcmp(again.data, output.data, again.size) != 0)) {
    fprintf(stderr, "broken rule: the same inputs give the same bytes\n");
    abort();
  }
  if (!error)
    link_object_file(session, 0, &output, 1, &error);
  /* Rewriting its jump tables once more may be refused, but reading it must not be. */
  if (error && graft_error_kind_of(error) != GRAFT_ERROR_NO_MEMORY &&
      !strstr(graft_error_message(error), "cannot be written for a kernel") &&
      !strstr(graft_error_message(error), "do not make a sound object")) {
    fprintf(stderr, "broken rule: graft reads what it writes\n%s\n", graft_error_message(error));
    abort();
  }
  graft_error_free(error);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  if (!size)
    return REJECT;
  struct parts parts = parts_split(data + 1, size - 1);
  graft_session_options options = {.size = sizeof options, .memory_limit = MEMORY_LIMIT};
  graft_session *session = graft_session_new(&options, NULL);
  struct bytes output =
      bytes_of(link_object_file(session, data[0], parts.items, parts.count, NULL));
  if (output.data)
    check_output(session, data[0], &parts, output);
  graft_session_free(session);
  parts_free(&parts);
  return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed) {
  return mutate_object(data, size, room, seed);
}
