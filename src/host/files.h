/* Reading input files. */
#ifndef GRAFT_HOST_FILES_H
#define GRAFT_HOST_FILES_H

#include "base/arena.h"

/* Maps a regular file, or reads any other kind into the arena. Errors go to the arena's. If
 * *is_mapped is set, pass the bytes to file_unmap in the end. */
bool file_read(struct arena *arena, const char *path, struct bytes *bytes, bool *is_mapped);
void file_unmap(struct bytes bytes);

#endif
