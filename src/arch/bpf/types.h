/* The BTF of a link's objects, and how it relates to the graph. */
#ifndef GRAFT_ARCH_BPF_TYPES_H
#define GRAFT_ARCH_BPF_TYPES_H

#include "format/btf/btf.h"
#include "graph/graph.h"

/* Both are empty for an object that was compiled without -g. */
struct bpf_object_types {
  struct btf btf;
  struct bytes ext;
};

/* A BTF_FUNCTION or BTF_VARIABLE of one object. */
struct bpf_declaration {
  graft_object object;
  uint32_t id;         /* zero if there is none */
  const char *section; /* such as ".ksyms"; NULL if the BTF does not say */
};

/* A block's place in its object, which stays true if the block is rewritten. */
struct bpf_origin {
  graft_object object;
  const char *section;
  uint64_t offset, size;
  graft_block block;
};

struct bpf_types {
  graft_graph *graph;
  struct bpf_object_types *objects;
  uint32_t object_count;
  /* For each global, the declaration of the definition that won, or else the first. */
  struct bpf_declaration *declarations;
  uint32_t symbol_count;
  VECTOR(struct bpf_origin) origins; /* sorted; empty until bpf_index_origins */
};

/* Indexes each object's BTF. Fails if two objects disagree about a global. */
bool bpf_read_types(struct bpf_types *types, graft_graph *graph);

/* Only that check, for a link that has no other use for the result. */
static inline bool bpf_check_declarations(graft_graph *graph) {
  struct bpf_types types;
  return graph->objects.count < 2 || bpf_read_types(&types, graph);
}

/* Applies the objects' CO-RE relocations. The target is raw BTF, or an ELF file that has some.
 * *target_btf lasts as long as those bytes and the graph. */
bool bpf_relocate_core(graft_graph *graph, const char *target_name, struct bytes target_bytes,
                       struct btf *target_btf);

bool bpf_index_origins(struct bpf_types *types);

/* Finds the block that holds a byte of an object's section, which is how BTF names places, and
 * makes *offset relative to it. GRAFT_NONE if there is none. */
graft_block bpf_find_block(const struct bpf_types *types, graft_object object, const char *section,
                           uint32_t *offset);

/* "a.o: its .BTF section is damaged", unless the graph has an error already. */
bool bpf_fail_damaged(graft_graph *graph, graft_object object, const char *section);

#endif
