/* A shared library with no code, for changing what glibc decides as it loads one. */
#ifndef GRAFT_CLI_EMPTY_LIBRARY_H
#define GRAFT_CLI_EMPTY_LIBRARY_H

#include <stdbool.h>
#include <stdint.h>

/* The library asks for an executable stack or not, and has one thread-local byte if
 * `tls_alignment` is not zero. Returns a descriptor that survives exec, or -1 with errno set. */
int write_empty_library(bool wants_exec_stack, uint64_t tls_alignment);

#endif
