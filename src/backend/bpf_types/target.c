/* graft_bpf_set_target_btf. CO-RE changes only immediates, so it is an ordinary pass. */
#include "arch/bpf/bpf.h"
#include "arch/bpf/types.h"
#include "session/session.h"

#include <graft/bpf_types.h>

extern const struct backend relocatable_backend;

struct target_btf {
  graft_link *link;
  const char *name;
  struct bytes bytes;
};

static bool relocate(graft_graph *graph, void *context) {
  const struct target_btf *target = context;
  if (graph->arch != &arch_bpf || target->link->backend == &relocatable_backend)
    return true;
  return bpf_relocate_core(graph, target->name, target->bytes);
}

bool graft_bpf_set_target_btf(graft_link *link, const char *name, const void *bytes, size_t size) {
  if (!link)
    return false;
  bool is_sound = name && bytes && !link->module;
  VECTOR_FOR_EACH (pass, &link->link.passes)
    is_sound &= pass->run != relocate;
  if (!is_sound)
    return error_set(&link->link.graph.error, GRAFT_ERROR_USAGE,
                     "a link takes one target BTF, with a name and bytes, before it runs");
  struct target_btf target = {link, arena_string(&link->arena, name, strlen(name)), {bytes, size}};
  void *context = target.name ? arena_copy(&link->arena, &target, sizeof target) : NULL;
  return context && graft_link_add_pass(link, GRAFT_PRE_PRUNE, relocate, context);
}
