/* The parts of the x86-64 processor, which ELF and Mach-O share. */
#ifndef GRAFT_ARCH_X86_64_X86_64_H
#define GRAFT_ARCH_X86_64_X86_64_H

#include "graph/arch.h"

/* The addend of a field that ends its instruction: the processor counts from there. */
enum {
  END_OF_FIELD = -4
};

static inline bool fits_int32(int64_t value) {
  return value == (int32_t)value;
}

/* What the linker can make for a symbol, once each. */
enum entry_kind {
  ENTRY_GOT_SLOT,
  ENTRY_STUB,
  ENTRY_TP_SLOT,
  ENTRY_TLS_PAIR,
  ENTRY_TLS_DESCRIPTOR,
  ENTRY_TLV_DESCRIPTOR,
  ENTRY_KIND_COUNT,
};

struct entries {
  graft_graph *graph;
  struct lowering *lowering;
  uint32_t symbol_count;                /* symbols from here on are the linker's own */
  graft_symbol *made[ENTRY_KIND_COUNT]; /* by target; each is allocated when first needed */
};

/* x86_64_entries.c. Each returns a symbol at the start of what it made or found. */
graft_symbol x86_entry_for(struct entries *entries, enum entry_kind kind, graft_symbol target);
/* A stub of its own for `target` + `addend`, with its slot in `slot_section`. */
graft_symbol x86_add_stub(struct entries *entries, graft_section slot_section, graft_symbol target,
                          int64_t addend);
bool x86_frame_fragments(graft_graph *graph, graft_section section);
bool x86_bind_argument(graft_graph *graph, graft_symbol symbol, uint64_t function,
                       unsigned argument, graft_symbol value);

/* x86_64_reach.c. `short_edges` have 32-bit fields that lead outside the link. */
void x86_require_low_addresses(struct reach *reach, struct edge_ref cause);
bool x86_plan_reach(struct entries *entries, const struct edge_ref *short_edges, uint32_t count);

bool x86_lower(graft_graph *graph, struct lowering *lowering);
bool x86_relax(graft_graph *graph, struct lowering *lowering);
bool x86_fix_up(graft_graph *graph, graft_block block, uint8_t *memory,
                const struct tls_runtime *tls);

#endif
