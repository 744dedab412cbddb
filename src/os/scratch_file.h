/* The files that graft makes for itself. These calls set errno as they fail. A size beyond
 * RLIMIT_FSIZE is EFBIG here, where the kernel would end the host with SIGXFSZ. */
#ifndef GRAFT_OS_SCRATCH_FILE_H
#define GRAFT_OS_SCRATCH_FILE_H

#include "base/bytes.h"

bool scratch_file_resize(int file, size_t size);
bool scratch_file_write(int file, struct bytes content);

/* Removes every mapping of the file from this process, if /proc can tell where they are. */
void scratch_file_unmap_all(int file);

#endif
