/* Public structs start with their size, so that a program and a library of different versions agree
 * on which fields both have. */
#ifndef GRAFT_BASE_OPTIONS_H
#define GRAFT_BASE_OPTIONS_H

#include <graft/graft.h>

/* Copies a caller's options, which may be NULL, into ours. Fields that the caller lacks are zero;
 * fields that we lack must be. */
bool options_read(void *ours, size_t our_size, const void *theirs, const char *type_name,
                  graft_error **error);

/* Refuses flag bits outside `known`. */
bool options_check_flags(uint64_t flags, uint64_t known, const char *type_name,
                         graft_error **error);

/* Fills a caller's struct from ours, as far as its size allows, and zeroes the rest. */
void options_write(void *theirs, const void *ours, size_t our_size);

#endif
