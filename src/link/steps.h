/* The steps of a link, in the order in which link.c takes them. */
#ifndef GRAFT_LINK_STEPS_H
#define GRAFT_LINK_STEPS_H

#include "format/archive.h"
#include "link/link.h"

/* link.c */
bool link_read_object(struct link *link, struct object object);

/* search.c. Reads the members of the archive that are needed so far, or all of them. `position`
 * counts the inputs that come before it. */
bool search_archive(struct link *link, const struct input *input, uint32_t position);
/* Reads the members, of any archive, that became needed after their archive's turn. */
bool search_archives_again(struct link *link);
/* As search_archives_again, for use before all the inputs are read. Only the shared libraries among
 * the first `inputs_read` inputs can keep a member from being read. */
bool search_archives_so_far(struct link *link, uint32_t inputs_read);
/* As archive_member_at, but it also reads the file of a thin archive's member. */
bool search_open_member(struct link *link, const struct archive *archive, uint64_t offset,
                        struct archive_member *member);

/* resolve.c. Binds the symbols that were added since the last call. With `may_open_fallbacks`, it
 * may ask the target for more libraries and read more objects. */
bool resolve_symbols(struct link *link, bool may_open_fallbacks);

/* abis.c. Where objects of different ABIs import the same name, gives each foreign ABI its own copy
 * of the symbol, to be resolved separately. */
bool separate_foreign_imports(graft_graph *graph);

/* synthetic.c. Defines the symbol if its name is one that a linker provides. Names with no leading
 * underscore, such as `end`, may mean something else to a program. They are defined only with
 * `last_resort`, which is passed once the search outside the link has failed. */
bool define_if_synthetic(struct link *link, graft_symbol symbol, bool last_resort);
graft_symbol define_dso_handle(struct link *link, bool is_shared);
bool allocate_commons(graft_graph *graph);

/* host_frames.c. Processes the unwind records that the host has added to the graph since the last
 * call. */
bool register_host_frames(graft_graph *graph);

bool prune(graft_graph *graph, bool from_roots);

/* undefined.c. Fails, listing them all, if live edges or roots lead to symbols that are missing. */
bool check_for_undefined(struct link *link);

/* layout.c. Call lay_out before the target places the segments, and assign_addresses afterwards.
 * lay_out may be repeated. */
bool lay_out(graft_graph *graph, struct layout *layout);
bool assign_addresses(graft_graph *graph, const struct layout *layout);

/* thunks.c. Adds range-extension thunks, and lays the graph out again, if branches need any. */
bool add_thunks(graft_graph *graph, struct layout *layout);

/* raw_relocations.c. Gives every raw relocation an edge. The new edges are not lowered, so after
 * lowering this serves only to report an error. */
bool convert_raw_relocations(graft_graph *graph);
/* Copies the block to `memory`, and applies its raw relocations and its edges in their order. */
bool write_with_raw_relocations(graft_graph *graph, const struct raw_relocations *raw,
                                uint8_t *memory, const struct layout *layout);

/* emit.c. Copies the blocks to working memory and fixes them up. */
bool emit(struct link *link);

#endif
