/* graft_bpf_set_target_btf. CO-RE changes only immediates, so it is an ordinary pass. */
#include "arch/bpf/bpf.h"
#include "arch/bpf/types.h"
#include "backend/bpf/vm.h"
#include "session/session.h"

#include <graft/bpf_types.h>

extern const struct backend relocatable_backend;

struct target_btf {
  graft_link *link;
  const char *name;
  struct bytes bytes;
};

/* The host's bytes last only as long as the link. */
static bool keep_types(struct vm *vm, struct btf given) {
  struct btf *kept = arena_array(&vm->arena, 1, sizeof *kept, 0);
  if (!kept)
    return false;
  kept->types =
      (struct bytes){arena_copy(&vm->arena, given.types.data, given.types.size), given.types.size};
  kept->strings = (struct bytes){arena_copy(&vm->arena, given.strings.data, given.strings.size),
                                 given.strings.size};
  vm->target_types.btf = kept;
  return kept->types.data && kept->strings.data && btf_index(kept, &vm->arena);
}

const graft_bpf_type *graft_bpf_target_types(const graft_module *module) {
  const struct vm *vm = vm_of(module);
  return vm && vm->target_types.btf ? &vm->target_types : NULL;
}

static bool relocate(graft_graph *graph, void *context) {
  const struct target_btf *target = context;
  if (graph->arch != &arch_bpf || target->link->backend == &relocatable_backend)
    return true;
  struct btf btf;
  if (!bpf_relocate_core(graph, target->name, target->bytes, &btf))
    return false;
  struct vm *vm = vm_of(target->link->module);
  return !vm || keep_types(vm, btf);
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
