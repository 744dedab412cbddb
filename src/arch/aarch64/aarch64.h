/* The parts of the AArch64 processor, which ELF and Mach-O share. */
#ifndef GRAFT_ARCH_AARCH64_AARCH64_H
#define GRAFT_ARCH_AARCH64_AARCH64_H

#include "graph/arch.h"

#include <graft/aarch64.h>

enum {
  INSTRUCTION_BYTES = 4,
  AARCH64_EDGE_KIND_COUNT = GRAFT_AARCH64_GOT_POINTER64 + 1,
};

#define BTI_C 0xd503245fU /* a landing pad for blr, and for br of x16 or x17 */

/* Shorthand for a struct code_template. An edge's place is the number of its instruction. */
#define CODE(words) words, .size = sizeof(words), .alignment_log2 = 2
#define EDGE(index, kind, operand) {(index) * INSTRUCTION_BYTES, GRAFT_AARCH64_##kind, operand, 0}

extern const struct arch arch_aarch64;

/* fixup.c */
extern const struct edge_kind aarch64_edge_kinds[AARCH64_EDGE_KIND_COUNT];
bool aarch64_encode(const struct edge_kind *kind, uint8_t *field, uint64_t value);
bool aarch64_fix_up(graft_graph *graph, graft_block block, uint8_t *memory,
                    const struct tls_runtime *tls);
bool aarch64_copy_and_fix_up(graft_graph *graph, graft_block block, uint8_t *memory,
                             const struct tls_runtime *tls);

/* redirect.c */
extern const struct arch_reload aarch64_reload;

/* relax.c */
bool aarch64_relax(graft_graph *graph, struct lowering *lowering);

#endif
