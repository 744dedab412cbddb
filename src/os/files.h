/* Reading input files. */
#ifndef GRAFT_OS_FILES_H
#define GRAFT_OS_FILES_H

#include "base/arena.h"

/* Maps a regular file, or reads any other kind into the arena. Errors go to the arena's. If
 * *is_mapped is set, pass the bytes to file_unmap in the end. */
bool file_read(struct arena *arena, const char *path, struct bytes *bytes, bool *is_mapped);
/* Says that much of a file will be read. `maps_now` maps all its pages too: prefetching works only
 * on those that are mapped. */
void file_expect(struct bytes bytes, bool maps_now);

void file_unmap(struct bytes bytes);

/* The path of the newest libgcc.a that the system has for this processor, or NULL. */
const char *file_find_libgcc(struct arena *arena);

#endif
