/* Finding where an x86-64 instruction ends, and which part of it is a distance. */
#ifndef GRAFT_ARCH_X86_64_DECODE_H
#define GRAFT_ARCH_X86_64_DECODE_H

#include "graph/arch_reload.h"

/* These are members of struct arch_reload. */
bool x86_decode(struct bytes code, struct instruction *instruction);
size_t x86_find_first_argument(struct bytes code);

#endif
