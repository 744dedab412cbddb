#ifndef GRAFT_CLI_DUMP_MAPS_H
#define GRAFT_CLI_DUMP_MAPS_H

#include <graft/graft.h>

/* Prints a BPF module's maps and writable globals, and empties its ring buffers. */
void dump_bpf_state(const graft_module *module);

#endif
