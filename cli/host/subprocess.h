#ifndef GRAFT_CLI_HOST_SUBPROCESS_H
#define GRAFT_CLI_HOST_SUBPROCESS_H

/* Runs the program at the path argv[0], and returns what it writes to `descriptor`, which is its
 * standard output or its standard error. The other is discarded, and it has no input. Returns NULL
 * if the program cannot be run, or fails. */
char *output_of(char **argv, int descriptor);

#endif
