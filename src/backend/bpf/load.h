/* The BPF machine as a link's target. */
#ifndef GRAFT_BACKEND_BPF_LOAD_H
#define GRAFT_BACKEND_BPF_LOAD_H

#include "backend/bpf/vm.h"
#include "link/link.h"
#include "session/backend.h"

extern const struct backend bpf_backend;

struct host_variable {
  const char *name;
  struct bytes value;
};

struct named_number {
  const char *name;
  uint32_t number;
};

/* What the host has added to a link. It is in the link's arena. The last of a name counts. */
struct vm_request {
  graft_bpf_options options;
  VECTOR(struct helper) helpers;
  VECTOR(struct helper) functions; /* with no numbers */
  VECTOR(struct helper) map_mocks; /* the same */
  VECTOR(struct host_variable) variables;
  VECTOR(struct host_variable) kconfig; /* each value is the text after the '=' */
  VECTOR(struct named_number) map_sizes;
  VECTOR(struct named_number) program_types;
};

/* The link's request, for a public call to add to; NULL on failure. `complaint` is what is wrong
 * with the caller's arguments, or NULL. */
struct vm_request *vm_request_of(graft_link *link, const char *complaint);

struct vm *vm_new(struct heap *heap, struct space_pool *pool, graft_error **error);
/* Accepts one whose link failed. */
void vm_free(struct vm *vm);

/* Runs a link that has been read, and leaves checked code in `vm`. */
bool vm_link(struct vm *vm, struct link *link, const struct vm_request *request);

/* Compiles the checked code into the link's module. */
bool vm_compile(struct vm *vm, graft_link *link);

struct loader {
  struct vm *vm;
  graft_graph *graph;
  const struct vm_request *request;
  uint64_t next_extern; /* an address */

  /* By symbol, for those that there were before the link ran. NULL if none is undefined. */
  struct external *externals;
  uint32_t external_count;
};

/* ---- externs.c, in the order of their use ---- */

/* Defines the host's variables and those of __kconfig, and notes what is the kernel's. */
bool define_externs(struct loader *loader);

/* The target's `import`. */
bool import_extern(void *loader, graft_graph *graph, struct import *import);

/* Points the calls of weak functions that nothing defines at helpers that trap by their names. */
void name_weak_calls(struct loader *loader);

/* The index in vm->helpers for the call at `pc`, or GRAFT_NONE on failure. */
uint32_t vm_bind_helper(struct vm *vm, uint32_t pc, uint64_t number, graft_error **error);

/* Copies the strings. */
bool vm_add_unsupported(struct vm *vm, struct unsupported unsupported);

static inline bool traps_unsupported(const struct vm *vm) {
  return vm->options.flags & GRAFT_BPF_TRAP_UNSUPPORTED;
}

/* ---- kconfig.c ---- */

/* Sets *value, in the graph's arena, to a __kconfig variable's bytes; or to none, if it is strong
 * and has no value. */
bool kconfig_value(const struct loader *loader, const char *name, graft_bpf_type type, bool is_weak,
                   struct bytes *value);

/* ---- The steps after link_run: what the machine keeps of the graph ---- */

bool vm_list_functions(struct vm *vm, graft_graph *graph);
bool vm_list_data(const struct loader *loader);

/* A variable in .maps or in a legacy maps section. */
struct map_declaration {
  struct variable variable;
  const struct block *block;
};

bool is_map_section(const char *name);
bool vm_declare_maps(const struct loader *loader, const struct map_declaration *declarations,
                     uint32_t count);

static inline const struct source *vm_source_of(const struct vm *vm, const graft_graph *graph,
                                                const struct block *block) {
  return &vm->sources[min_u64(block->object, graph->objects.count)];
}

static inline const char *vm_keep_string(struct vm *vm, const char *text) {
  return arena_string(&vm->arena, text, strlen(text));
}

#endif
