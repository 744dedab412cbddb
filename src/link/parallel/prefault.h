/* Having a helper fault in a large link's memory while the calling thread reads its objects. */
#ifndef GRAFT_LINK_PARALLEL_PREFAULT_H
#define GRAFT_LINK_PARALLEL_PREFAULT_H

#include "link/link.h"

/* Returns read(link). It may set link->spare_pages. */
bool read_with_prefault(struct link *link, bool (*read)(struct link *link));

/* Call after each object, while link->prefault is set. */
void prefault_note_object(struct link *link);

#endif
