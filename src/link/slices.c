/* Choosing the slice of a universal file, which holds code for several processors. */
#include "format/archive.h"
#include "format/format.h"
#include "link/link.h"

/* Of an object, or of an archive's first member. NULL for anything else. */
__attribute__((cold)) static const struct arch *processor_of(graft_graph *graph,
                                                             const struct input *input) {
  struct bytes bytes = input->bytes;
  if (archive_has_magic(bytes)) {
    struct archive archive;
    struct archive_member member;
    if (!archive_open(&archive, graph, input->name, bytes) || archive.first_member >= bytes.size ||
        !archive_member_at(&archive, archive.first_member, &member))
      return NULL;
    bytes = member.content;
  }
  const struct object_format *format = format_of(bytes);
  return format ? format->processor_of(bytes) : NULL;
}

bool link_select_slice(struct link *link, struct input *input) {
  graft_graph *graph = &link->graph;
  const struct object_format *format = format_of_universal(input->bytes);
  if (LIKELY(!format))
    return true;
  const struct arch *arch = graph->arch;
  for (uint32_t i = 0; !arch && i < link->inputs.count && !graph->error; i++)
    if (!link->inputs.items[i].library)
      arch = processor_of(graph, &link->inputs.items[i]);
  return !graph->error && format->select_slice(graph, input->name, arch, &input->bytes);
}
