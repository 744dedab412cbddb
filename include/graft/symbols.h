/* Changing what a link's names mean, as ld's --wrap, --defsym, -z muldefs, --version-script and
 * --no-export-dynamic do.
 *
 * The calls on a link come before graft_link_finish, copy their strings, and return false as
 * graft_link_add does. The calls on a graph are for a pass at GRAFT_PRE_PRUNE. */
#ifndef GRAFT_SYMBOLS_H
#define GRAFT_SYMBOLS_H

#include <graft/graph.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Where an object leaves `symbol` undefined it gets __wrap_SYMBOL instead, and where it leaves
 * __real_SYMBOL undefined it gets `symbol`. An object that defines `symbol` keeps using its own. */
GRAFT_API bool graft_link_wrap(graft_link *link, const char *symbol);

/* Defines the global `name` as the address of `target` plus `addend`, or as `addend` alone if
 * `target` is NULL. This replaces any definition in the inputs, and any earlier alias of the name.
 * The target is a root. It must be defined in the link, perhaps as another alias. A pass sees the
 * alias if it is added after this call. */
GRAFT_API bool graft_link_add_alias(graft_link *link, const char *name, const char *target,
                                    int64_t addend);

/* Of several strong definitions of a name the first is used, where the link would have failed. */
GRAFT_API bool graft_link_allow_duplicates(graft_link *link);

/* Keeps the module from exporting a global that the link defines, as hidden visibility would. */
GRAFT_API bool graft_graph_hide_symbol(graft_graph *graph, graft_symbol symbol);

/* For a link with GRAFT_LINK_AS_EXECUTABLE. Hides every global that no loaded shared library refers
 * to or defines, unless `keeps` returns true for its name. `keeps` may be NULL. */
GRAFT_API bool graft_graph_hide_unshared(graft_graph *graph,
                                         bool (*keeps)(void *context, const char *symbol),
                                         void *context);

#ifdef __cplusplus
}
#endif

#endif
