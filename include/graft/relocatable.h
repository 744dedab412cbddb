/* Linking BPF objects into one relocatable object, for libbpf to load into a kernel.
 *
 *   graft_link *link = graft_link_new(session, NULL, &error);
 *   graft_link_as_relocatable(link, NULL);
 *   graft_link_add_file(link, "main.bpf.o", 0);
 *   graft_link_add_file(link, "libparse.a", 0);
 *   graft_module *module = graft_link_finish(link, &error);
 *   size_t size;
 *   const void *bytes = graft_relocatable_bytes(module, &size);
 *   struct bpf_object *object = bpf_object__open_mem(bytes, size, NULL);
 *
 * The same inputs give the same bytes. What no input defines stays an extern of the output. */
#ifndef GRAFT_RELOCATABLE_H
#define GRAFT_RELOCATABLE_H

#include <graft/graft.h>

#ifdef __cplusplus
extern "C" {
#endif

enum graft_relocatable_flag {
  /* Rewrite each gotox as a balanced tree of compares, for kernels that have no gotox. */
  GRAFT_RELOCATABLE_LOWER_JUMP_TABLES = 1 << 0,
};

typedef struct graft_relocatable_options {
  size_t size;
  uint64_t flags; /* graft_relocatable_flag bits */
} graft_relocatable_options;

/* Makes the link's module a relocatable object. Nothing in it can be run, looked up or published.
 * The link fails if its inputs are not BPF. `options` may be NULL. Returns false as graft_link_add
 * does. */
GRAFT_API bool graft_link_as_relocatable(graft_link *link,
                                         const graft_relocatable_options *options);

/* The ELF file, which lives as long as the module. NULL, with a size of zero, if the module is NULL
 * or of another kind. Any thread. */
GRAFT_API const void *graft_relocatable_bytes(const graft_module *module, size_t *size);

#ifdef __cplusplus
}
#endif

#endif
