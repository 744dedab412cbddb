/* Finds libraries where cc would, without running it. */
#ifndef GRAFT_CLI_SEARCH_H
#define GRAFT_CLI_SEARCH_H

#include "support.h"

void add_search_directory(const char *directory);

/* The file that -lNAME means, or with a NAME of ":FILE" that file; or NULL. */
const char *search_library(const char *name, bool archives_only);

/* Where the newest GCC keeps libgcc.a, libstdc++.so and the like, or NULL. */
const char *gcc_directory(void);

#endif
