/* The files that graft makes for itself. These calls set errno as they fail, and none is a
 * cancellation point. Growing a file beyond RLIMIT_FSIZE fails with EFBIG here, where the kernel
 * would end the host with SIGXFSZ. */
#ifndef GRAFT_OS_SCRATCH_FILE_H
#define GRAFT_OS_SCRATCH_FILE_H

#include "base/bytes.h"

/* An empty file in memory, or -1. The label shows in lists of the process's mappings. */
int scratch_file_create(const char *label);

/* Leaves errno alone. */
void scratch_file_close(int file);

bool scratch_file_resize(int file, size_t size);

/* Grows the file to `size`, and allocates its pages from `start` on, which must hold only zeros.
 * Both are multiples of a page. */
bool scratch_file_allocate(int file, size_t start, size_t size);

/* Appends all of `content`, or none of it if that would pass the limit. */
bool scratch_file_write(int file, struct bytes content);

/* Removes every mapping of the file from this process, if /proc can tell where they are. */
void scratch_file_unmap_all(int file);

#endif
