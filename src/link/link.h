/* One link, from its inputs to fixed-up memory. Call link_init, add inputs, roots and passes, then
 * link_read; choose a target for graph.arch; then link_run. A failure is in graph.error. */
#ifndef GRAFT_LINK_LINK_H
#define GRAFT_LINK_LINK_H

#include "link/target.h"

struct link;

struct input {
  const char *name;
  struct bytes bytes;
  uint64_t flags;            /* graft_input_flag bits */
  bool is_file;              /* the name is a path */
  struct early_input *early; /* see parallel/read_ahead.h; usually NULL */

  /* A shared library has no bytes. link_read uses it only to avoid pulling members out of later
   * archives for the symbols that it defines. */
  void *library;
  bool (*library_defines)(void *library, const char *symbol);

  /* Set for a shared library that link_read opens, if at all, only when it reaches this input.
   * Until then `bytes` holds the library's file. */
  bool (*open_when_reached)(struct link *link, struct input *input);
};

struct pass {
  graft_pass_point point;
  graft_pass run;
  void *context;
};

struct link {
  graft_graph graph;
  uint64_t flags; /* graft_link_flag bits */
  /* Most of the inputs' bytes are expected to be DWARF that the link never reads, so their size is
   * no reason to map them or to reserve memory ahead. */
  bool has_sparse_inputs;
  bool forbids_shortcuts; /* see link_forbid_shortcuts */
  /* What the host allows, or NULL. link_read gives them to the graph if the link is large. */
  const struct workers *allowed_workers;
  /* Set if the target can use spare_pages, which link_read may then leave. Whoever owns the link
   * calls link_free_spare_pages at its end. */
  bool takes_spare_pages;
  struct spare_pages spare_pages;
  struct bytes read_ahead_buffer; /* see parallel/read_ahead.h; usually empty */
  struct prefault *prefault;      /* see parallel/prefault.h; usually NULL */
  VECTOR(struct input) inputs;
  struct input first_input[1];
  VECTOR(struct pass) passes;

  void *context; /* of whoever owns the link, for the calls below */

  /* Reads a member of a thin archive. The bytes must last until the link ends. */
  bool (*read_file)(struct link *link, const char *path, struct bytes *bytes);

  /* May be NULL. Gets each object and archive member, in place of reading it into the graph. */
  bool (*divert_object)(struct link *link, struct object object);

  /* May be NULL. Keeps archives from being searched for a symbol. */
  bool (*is_defined_outside)(struct link *link, const char *symbol);

  /* May be NULL. Called while strong symbols are undefined, to open the next fallback. A shared
   * library lets the target's `import` find more symbols. An archive is returned in *archive, for
   * the caller to search. Sets *done when no fallback is left. */
  bool (*open_fallback)(struct link *link, const struct input **archive, bool *done);

  struct archive_search *search; /* NULL until there is an archive */
  struct stopwatch *stopwatch;   /* NULL unless the host wants statistics */
  struct target *target;
  uint32_t inputs_read;
  uint32_t symbols_resolved; /* those before this index have been through resolve_symbols */
  uint32_t objects_resolved; /* the same for objects */
  VECTOR(graft_symbol) unresolved;
  VECTOR(graft_symbol) unbound; /* see link_leave_unbound */
  struct need *needs_of_unbound;
  graft_symbol dso_handle;   /* GRAFT_NONE unless something refers to it */
  bool is_dso_handle_shared; /* some code that gets it may pass it on to the C library */
  struct lowering lowering;
  struct layout layout;
};

/* The link must be all zeros. */
bool link_init(struct link *link, struct arena *arena, uint64_t flags);

/* `name` is borrowed. */
graft_symbol link_add_root(struct link *link, const char *name);

/* slices.c. Narrows a universal input to the slice for the link's processor, and leaves any other
 * input as it is. If nothing has decided the processor yet, the first input that is for only one
 * does. */
bool link_select_slice(struct link *link, struct input *input);

/* Call before lowering if anything but the pipeline's own steps may read, count or change the
 * graph. It clears graph->allows_shortcuts, and undoes the shortcuts that readers have taken. */
bool link_forbid_shortcuts(struct link *link);

/* Reads the objects, and the archive members that they need. */
bool link_read(struct link *link);

/* Everything from resolving to the post-fixup passes. */
bool link_run(struct link *link, struct target *target);

/* link_run in three stages, between which a link can pause. link_resolve ends with the post-prune
 * passes and the symbols that they add. link_place ends when everything has an address. */
bool link_resolve(struct link *link, struct target *target);
bool link_place(struct link *link);
bool link_complete(struct link *link);

/* Makes the symbol an import with the result that `import` holds. */
bool link_bind(struct link *link, const struct import *import);

/* Call before link_place, to let the symbols that are still undefined be bound after it. They
 * become imports at UNBOUND_ADDRESS, and link->unbound lists every import with that address. */
bool link_leave_unbound(struct link *link);

/* Call before link_complete. If a symbol that is still unbound is needed, this fails as an ordinary
 * link does for an undefined symbol. */
bool link_check_unbound(struct link *link);

/* After link_place: gives the thread-locals their area now, if their content is already known. */
bool link_emit_thread_data_early(struct link *link);

static inline void link_free_spare_pages(struct link *link) {
  if (UNLIKELY(link->spare_pages.size))
    heap_unmap_huge_pages(link->spare_pages.start, link->spare_pages.size);
  link->spare_pages.size = 0;
}

/* Where a block's bytes are written, from allocation on. */
static inline uint8_t *link_working_memory(const struct link *link, const struct block *block) {
  const struct segment *segment = &link->layout.segments[block_protection(&link->graph, block)];
  return segment->memory + (block->address - segment->address);
}

#endif
