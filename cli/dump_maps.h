#ifndef GRAFT_CLI_DUMP_MAPS_H
#define GRAFT_CLI_DUMP_MAPS_H

#include <graft/graft.h>
#include <stdio.h>

/* Prints a BPF module's maps and writable globals, and empties its ring buffers. */
void dump_bpf_state(const graft_module *module);

/* As printable, but it keeps no memory: a program may print without end. */
void write_printable(FILE *stream, const char *text, size_t length);

#endif
