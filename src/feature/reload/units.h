/* What units.c and archives.c share. */
#ifndef GRAFT_FEATURE_RELOAD_UNITS_H
#define GRAFT_FEATURE_RELOAD_UNITS_H

#include "feature/reload/plan.h"

typedef VECTOR(struct input) input_list;

static inline uint64_t hash_content(struct bytes bytes) {
  return hash_bytes(0, bytes.data, bytes.size);
}

/* Makes a new unit if `unit` is NULL. Until the link ends, the unit does not count as an importer.
 */
bool add_update(struct plan *plan, struct unit *unit, const char *name, uint64_t content_hash);

/* That of the last update. */
struct unit *newest_unit(const struct plan *plan);

bool remove_unless_seen(struct plan *plan, struct unit *unit);

/* Adds the members that must be linked again to `selected`. Clears *is_searched if the archive has
 * then given all that it has. */
bool select_archive(struct plan *plan, const struct input *input, input_list *selected,
                    bool *is_searched);

#endif
