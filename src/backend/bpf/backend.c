/* The backend that makes BPF modules. */
#include "backend/bpf/load.h"
#include "session/session.h"

static bool is_interpreted(const struct vm *vm) {
  return !host_bpf_emitter || vm->is_observed || (vm->options.flags & GRAFT_BPF_INTERPRET);
}

static bool link_bpf(graft_link *link) {
  static const struct vm_request defaults;
  graft_graph *graph = &link->link.graph;
  if (link->link.flags & GRAFT_LINK_PUBLISH)
    return error_set(&graph->error, GRAFT_ERROR_USAGE,
                     "%s: a BPF module has addresses of its own, so it cannot be published",
                     link->name);
  link->module->flags &= ~GRAFT_LINK_AS_EXECUTABLE;
  const struct vm_request *request = *link_backend_state(link, &bpf_backend);
  struct vm *vm = vm_new(&link->session->heap, session_backend_state(link->session, &bpf_backend),
                         &graph->error);
  link->module->state = vm;
  if (!vm || !vm_link(vm, &link->link, request ? request : &defaults))
    return false;
  if (link->entry != GRAFT_NONE && !(vm->entry = vm_function_named(vm, link->entry_name)))
    return error_set(&graph->error, GRAFT_ERROR_USAGE, "%s: the entry '%s' is not a BPF function",
                     link->name, link->entry_name);
  link->entry = GRAFT_NONE; /* the host cannot call it */
  return is_interpreted(vm) || vm_compile(vm, link);
}

static void destroy(graft_module *module) {
  if (module->state)
    vm_free(module->state);
}

static void *pointer_to(const graft_module *module, const struct export *entry) {
  const struct vm *vm = module->state;
  bool is_data = !(entry->flags & GRAFT_SYMBOL_FUNCTION) && entry->address >= MEMORY_BASE &&
                 entry->address < vm->static_end;
  return is_data ? vm_memory(vm, entry->address) : NULL;
}

static bool accepts(const graft_link *link) {
  return link->link.graph.arch == &arch_bpf;
}

/* An interpreted function keeps its BPF address, which has 32 bits. */
static bool is_machine_code(const graft_link *link, const struct export *function) {
  return link->module->allocation.region && function->address > UINT32_MAX;
}

static void end_session(graft_session *session) {
  space_pool_free(session_backend_state(session, &bpf_backend));
}

const struct backend bpf_backend = {
    .accepts = accepts,
    .link = link_bpf,
    .destroy = destroy,
    .pointer_to = pointer_to,
    .is_machine_code = is_machine_code,
    .session_state_size = sizeof(struct space_pool),
    .end_session = end_session,
};
