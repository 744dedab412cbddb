/* The parts of the x86-64 processor, which ELF and Mach-O share. */
#ifndef GRAFT_ARCH_X86_64_X86_64_H
#define GRAFT_ARCH_X86_64_X86_64_H

#include "graph/arch.h"
#include "graph/unwind.h"

/* The addend of a field that ends its instruction: the processor counts from there. */
enum {
  END_OF_FIELD = -4
};

enum {
  X86_EDGE_KIND_COUNT = GRAFT_X86_TLV_LOAD32 + 1
};

enum {
  DWARF_RBX = 3,
  DWARF_RBP = 6,
  DWARF_RSP = 7,
  DWARF_R12 = 12,
  DWARF_RETURN_ADDRESS = 16,
};

extern const struct arch arch_x86_64;
extern const struct frame_conventions x86_frames;

/* fixup.c */
extern const struct edge_kind x86_edge_kinds[X86_EDGE_KIND_COUNT];
bool x86_encode(const struct edge_kind *kind, uint8_t *field, uint64_t value);
bool x86_copy_and_fix_up(graft_graph *graph, graft_block block, uint8_t *memory,
                         const struct tls_runtime *tls);
bool x86_fix_up(graft_graph *graph, graft_block block, uint8_t *memory,
                const struct tls_runtime *tls);

/* relax.c */
bool x86_relax(graft_graph *graph, struct lowering *lowering);

extern const struct arch_reload x86_reload;

#endif
