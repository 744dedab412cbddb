/* What lowering makes: GOT slots, stubs and other code, and a plan for where the module can go.
 *
 * Each function that makes a block returns a symbol at its start, or GRAFT_NONE on failure. */
#ifndef GRAFT_LINK_LOWER_H
#define GRAFT_LINK_LOWER_H

#include "graph/arch.h"

/* ---- entries.c ---- */

/* Adds a copy of the template. It fails if an operand that it uses is GRAFT_NONE. */
graft_symbol add_code(graft_graph *graph, graft_section section, const struct code_template *code,
                      const graft_symbol *operands);

/* Adds a word that holds the address of `target`, plus `addend`. */
graft_symbol add_pointer(graft_graph *graph, graft_section section, graft_symbol target,
                         int64_t addend);

/* Defines `symbol` as code that puts the address of `value` in the numbered argument, from 1 to 6,
 * and jumps to `function`. */
bool define_argument_binder(graft_graph *graph, graft_symbol symbol, uint64_t function,
                            unsigned argument, graft_symbol value);

/* Adds the processor's prologue and epilogue around the code in SECTION_INIT or SECTION_FINI, so
 * that it can be called as one function. Natively crti.o and crtn.o supply those. */
bool frame_fragments(graft_graph *graph, graft_section section);

/* Returns the cell of `table` that caches the symbol made for a target, an addend and a `tag` that
 * the caller chooses. A new cell holds GRAFT_NONE. The pointer is valid until the table grows. NULL
 * on failure. */
graft_symbol *remembered_symbol(graft_graph *graph, struct name_table *table, uint32_t tag,
                                graft_symbol target, int64_t addend);

/* The entries that one link has made so far. */
struct entries {
  graft_graph *graph;
  struct lowering *lowering;
  uint32_t symbol_count;                /* symbols from here on are the linker's own */
  graft_symbol *made[ENTRY_KIND_COUNT]; /* by target; each is allocated when first needed */
  graft_symbol tls_module;              /* the one ENTRY_TLS_MODULE, or GRAFT_NONE */
  struct name_table with_addends;       /* the few entries for a target plus an addend */
};

/* Finds or makes the entry for `target` + `addend`. */
graft_symbol entry_for(struct entries *entries, enum entry_kind kind, graft_symbol target,
                       int64_t addend);

/* Adds a stub that serves as a function's address. Its slot is new, and is in `slot_section`. */
graft_symbol add_canonical_stub(struct entries *entries, graft_section slot_section,
                                graft_symbol target);

/* ---- reach.c ---- */

/* Narrows `reach` for an EDGE_SHORT edge that holds the absolute address of part of the module. */
void require_low_addresses(const graft_graph *graph, struct reach *reach, struct edge_ref cause);

/* Sets lowering->reach. `edges` are the EDGE_SHORT ones that lead outside the link. */
bool plan_reach(struct entries *entries, const struct edge_ref *edges, uint32_t count);

/* copy_relocations.c. Defines, in the link, the imports that `edges` lead to: a variable by a copy
 * relocation, and a function by a canonical PLT entry. */
bool preempt_imports(struct entries *entries, const struct edge_ref *edges, uint32_t edge_count);

#endif
