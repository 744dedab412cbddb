/* Reading a large link's names on many threads. read_ahead.c explains how. */
#ifndef GRAFT_LINK_PARALLEL_READ_AHEAD_H
#define GRAFT_LINK_PARALLEL_READ_AHEAD_H

#include "format/archive.h"
#include "link/link.h"

/* An object, or a member of an archive. */
struct early_object {
  struct bytes bytes;
  const struct found_name *names; /* see struct object */
  uint32_t name_count;
  atomic_bool is_expected;
};

/* What is known of an input before its turn. All zeros is nothing. */
struct early_input {
  struct archive archive;
  struct archive_symbol *symbols; /* its index, with names that need no translation; or NULL */
  uint32_t *names;                /* for each of those, the index in graph->names */
  uint32_t symbol_count;
  size_t symbols_from_here;     /* in this input and the later ones */
  struct early_object *objects; /* in the order of their bytes */
  uint32_t object_count;
};

/* Sets each input's `early`. It fails only if the arena does: whatever is wrong with an input is
 * found when that input's turn comes. */
bool read_ahead(struct link *link, uint64_t input_bytes);

/* The names of the object at `bytes` in that input, or NULL. `early` may be NULL. */
const struct found_name *read_ahead_names(const struct early_input *early, struct bytes bytes);

/* Forgets the names that were found, and gives their memory to the later steps, which would
 * otherwise fault in more. Call it if link->read_ahead_buffer is set, once the inputs are read. */
void read_ahead_end(struct link *link);

#endif
