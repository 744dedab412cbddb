/* The BPF machine as a link's target. */
#ifndef GRAFT_BACKEND_BPF_LOAD_H
#define GRAFT_BACKEND_BPF_LOAD_H

#include "backend/bpf/vm.h"
#include "link/link.h"

struct host_variable {
  const char *name;
  struct bytes value;
};

/* What the host has added to a link. It is in the link's arena. */
struct vm_request {
  graft_bpf_options options;
  VECTOR(struct helper) helpers;
  VECTOR(struct helper) functions; /* with no numbers */
  VECTOR(struct host_variable) variables;
};

struct vm *vm_new(struct heap *heap, struct space_pool *pool, graft_error **error);
/* Accepts one whose link failed. */
void vm_free(struct vm *vm);

/* Runs a link that has been read, and leaves checked code in `vm`. */
bool vm_link(struct vm *vm, struct link *link, const struct vm_request *request);

/* The steps after link_run: what the machine keeps of the graph. */
bool vm_list_functions(struct vm *vm, graft_graph *graph);
bool vm_list_data(struct vm *vm, graft_graph *graph);

static inline const struct source *vm_source_of(const struct vm *vm, const graft_graph *graph,
                                                const struct block *block) {
  return &vm->sources[min_u64(block->object, graph->objects.count)];
}

static inline const char *vm_keep_string(struct vm *vm, const char *text) {
  return arena_string(&vm->arena, text, strlen(text));
}

#endif
