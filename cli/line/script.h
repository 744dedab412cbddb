/* The GNU linker scripts that stand in for libraries, such as libc.so. */
#ifndef GRAFT_CLI_SCRIPT_H
#define GRAFT_CLI_SCRIPT_H

#include "support.h"

struct script_input {
  const char *name; /* a path, or "-lNAME" */
  bool is_as_needed;
};

typedef LIST(struct script_input) script_inputs;

/* Whether a file that starts with `head` is meant as a linker script. */
bool looks_like_script(const char *head);

script_inputs read_script(const char *path);

#endif
