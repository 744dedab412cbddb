#ifndef GRAFT_CLI_BPF_RELOCATABLE_H
#define GRAFT_CLI_BPF_RELOCATABLE_H

#include <stdbool.h>

/* If -r was given, makes `path` the object's file and returns true. `path` may be NULL. */
bool take_relocatable_output(const char *path);

#endif
