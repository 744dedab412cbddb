/* A link that pauses, for hosts that find symbols in their own way or in their own time.
 *
 *   graft_link_read    the inputs are read: list the definitions and imports, bind those you know
 *   graft_link_place   every definition has its address: tell others, and bind the rest
 *   graft_link_finish  or graft_link_cancel, at any of these points
 *
 * Two links that are both placed can be bound to each other, so modules that are linked separately
 * can form a cycle. graft_unload_with_dependants and graft_unload_when_unused unload one.
 *
 * The calls that return false on failure keep the error in the link, as graft_link_add does. A
 * paused link holds no lock, and may move to another thread. Several threads may bind its imports
 * at once; each other call needs the link to itself. After a fork, only the parent can finish it.
 *
 * Only native code can pause, and not with GRAFT_LINK_AS_EXECUTABLE or GRAFT_LINK_RELOADABLE. */
#ifndef GRAFT_STAGED_H
#define GRAFT_STAGED_H

#include <graft/graph.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Reads the objects, and the archive members that they need. No symbol is looked up yet. After
 * this the link takes no more roots or inputs, other than fallbacks. */
GRAFT_API bool graft_link_read(graft_link *link);

/* Reads the link if need be, looks up the imports that are not bound or deferred as any link does,
 * runs the passes up to GRAFT_POST_PRUNE, and gives the module its memory.
 *
 * An import that is not found is no failure yet: it stays unbound. graft_link_finish looks for it
 * again in graft_define's symbols, the published modules and the resolver, and fails if it is still
 * missing and not weak. The module's place cannot allow for an address that is bound this late, so
 * code that reaches one through a 32-bit field should be compiled with -fPIC. */
GRAFT_API bool graft_link_place(graft_link *link);

typedef struct graft_link_symbol {
  size_t size;
  const char *name; /* lasts until the link ends */
  uint64_t flags;   /* graft_symbol_flag bits; a common counts as weak */
  uint64_t length;
  uint64_t has_address; /* a definition has one once it is placed, and an import once it is bound */
  uint64_t address;     /* of a thread-local, its offset in its module's thread-locals */
  /* Of a definition: what graft_link_finish will return. Until then it is good only for
   * graft_link_bind_thread_local. */
  graft_module *module;
} graft_link_symbol;

/* A paused link's global symbols, hidden ones included, numbered from zero. Those that only the
 * linker can supply are left out. Binding does not change the lists, but placing makes them anew.
 * Set symbol->size first. These return false if there is no such symbol. */
GRAFT_API bool graft_link_get_definition(graft_link *link, size_t index, graft_link_symbol *symbol);
GRAFT_API bool graft_link_get_import(graft_link *link, size_t index, graft_link_symbol *symbol);
GRAFT_API bool graft_link_find_definition(graft_link *link, const char *name,
                                          graft_link_symbol *symbol);

/* Gives an unbound import of a paused link its address, which may be NULL. Until the link is
 * placed, `name` may also be one of its definitions, which then gives way.
 *
 * If the address lies in one of the session's modules or placed links, this one depends on it. A
 * module's code must not run until every link that it needs, however indirectly, has finished. So
 * graft_start fails until then if there are constructors or ifuncs to run, and can be called again:
 * link such a cycle with GRAFT_LINK_DEFER_START. If one of those links is cancelled or fails, the
 * module is good only for unloading. */
GRAFT_API bool graft_link_bind(graft_link *link, const char *name, const void *address);

/* The same for a thread-local, given the `module` and `address` of a placed link's definition. If
 * `module` is NULL, it is the process's variable of that name.
 *
 * A link's thread-locals exist once it is placed. But if it has passes, or their initial values
 * hold the address of an unbound import, they exist only once it has finished. */
GRAFT_API bool graft_link_bind_thread_local(graft_link *link, const char *name,
                                            graft_module *module, uint64_t offset);

/* Keeps graft_link_place from looking an import up, so that it can be bound later. As with
 * graft_link_bind, `name` may be one of the link's definitions. */
GRAFT_API bool graft_link_defer(graft_link *link, const char *name);

#ifdef __cplusplus
}
#endif

#endif
