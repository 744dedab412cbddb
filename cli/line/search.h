/* Finds libraries where cc would. */
#ifndef GRAFT_CLI_SEARCH_H
#define GRAFT_CLI_SEARCH_H

#include "support.h"

void add_search_directory(const char *directory);

/* The file that -lNAME means, or with a NAME of ":FILE" that file; or NULL. */
const char *search_library(const char *name, bool archives_only);

#endif
