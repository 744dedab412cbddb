/* What the linker needs from a processor: a table of edge kinds, templates of the code that the
 * linker writes itself, and a few small functions. The loops that use them are in src/link.
 *
 * The formulas use the psABIs' letters: S is the address of the edge's target, A the addend, P the
 * address of the field, and GOT the start of the module's global offset table. */
#ifndef GRAFT_GRAPH_ARCH_H
#define GRAFT_GRAPH_ARCH_H

#include "graph/graph.h"

/* A function of src/link that each processor instantiates with its own constants. */
#define TEMPLATE __attribute__((always_inline)) static inline

/* The value that an edge puts in its field. Page(x) is x with its low 12 bits cleared. */
enum edge_formula {
  FORMULA_NONE,
  FORMULA_ADDRESS,        /* S + A */
  FORMULA_DELTA,          /* S + A - P */
  FORMULA_PAGE_DELTA,     /* Page(S + A) - Page(P) */
  FORMULA_BACK_DELTA,     /* P - S + A */
  FORMULA_DIFFERENCE,     /* S + A - the target of the Subtrahend edge before it */
  FORMULA_FROM_GOT,       /* S + A - GOT */
  FORMULA_FROM_GOT_PAGE,  /* S + A - Page(GOT) */
  FORMULA_SIZE,           /* the target's size + A */
  FORMULA_TP_OFFSET,      /* a thread-local's offset from the thread pointer + A */
  FORMULA_TLS_OFFSET,     /* its offset in its module's thread-locals + A */
  FORMULA_TLS_KEY,        /* the key under which threads find those thread-locals */
  FORMULA_TLS_DESCRIPTOR, /* two words: a TLSDESC function and its argument */
  FORMULA_TLV_DESCRIPTOR, /* three words: an accessor function, a key and an offset */
};

/* How the value must fit in the edge kind's number of `bits`. */
enum edge_range {
  RANGE_UNCHECKED,
  RANGE_SIGNED,
  RANGE_UNSIGNED,
  RANGE_EITHER,
};

/* What the linker can make for a symbol. All but the stubs are in the GOT. */
enum entry_kind {
  ENTRY_NONE,
  ENTRY_GOT_SLOT,       /* the symbol's address */
  ENTRY_STUB,           /* a PLT entry: code that jumps through that slot */
  ENTRY_CALLABLE_STUB,  /* the same, for code that takes its address and calls it indirectly */
  ENTRY_TP_SLOT,        /* initial-exec TLS: FORMULA_TP_OFFSET */
  ENTRY_TLS_INDEX,      /* general-dynamic TLS: a key and an offset, for __tls_get_addr */
  ENTRY_TLS_MODULE,     /* local-dynamic TLS: the same for offset zero of the module */
  ENTRY_TLS_DESCRIPTOR, /* FORMULA_TLS_DESCRIPTOR */
  ENTRY_TLV_SLOT,       /* the address of a FORMULA_TLV_DESCRIPTOR */
  ENTRY_KIND_COUNT,
};

enum edge_trait {
  /* Lowering has nothing to do if the target is defined in the link and is not thread-local. */
  EDGE_PLAIN = 1 << 0,
  EDGE_REQUEST = 1 << 1,    /* lowering always replaces it, so it has no fixup */
  EDGE_TLS = 1 << 2,        /* its target is a thread-local */
  EDGE_STATIC_TLS = 1 << 3, /* that thread-local has a fixed offset from the thread pointer */
  EDGE_OWN_TLS = 1 << 4,    /* that thread-local must be defined in this link */
  EDGE_ANY_TARGET = 1 << 5, /* it does not care whether its target is a thread-local */
  /* The field is too short for some addresses, and the module is placed so that it reaches. */
  EDGE_SHORT = 1 << 6,
  EDGE_RELAXABLE = 1 << 7,       /* it leads to a GOT slot or a stub, which it may bypass */
  EDGE_ADDEND_IN_ENTRY = 1 << 8, /* a request whose entry is for S + A, and not for S */
  EDGE_ALIGNED = 1 << 9,         /* the bits that `shift` drops must be zero */
  EDGE_JUMPS = 1 << 10,          /* its instruction is a branch, whatever the bytes around it */
};

struct edge_kind {
  const char *name;       /* NULL if the processor has no such kind */
  const char *relocation; /* the ELF name, for messages */
  uint8_t width;          /* of the field, in bytes */
  uint8_t bytes_before;   /* that the fixup also reads or writes */
  uint16_t traits;        /* edge_trait bits */

  uint8_t formula;  /* an edge_formula */
  uint8_t range;    /* an edge_range */
  uint8_t bits;     /* of the value, before any shift */
  uint8_t shift;    /* how many low bits of the value the field leaves out */
  uint8_t encoding; /* zero for a little-endian integer; otherwise the processor's own number */

  /* Lowering retargets the edge to an `entry` for its target, and changes its kind to `becomes`. A
   * stub is used only if the target is outside the link. For an EDGE_RELAXABLE kind, `becomes` is
   * the kind that has the same fixup and is never relaxed. */
  uint8_t entry; /* an entry_kind */
  uint8_t becomes;
};

/* Puts a value that is in the kind's range into an instruction. False if it does not fit. */
typedef bool (*edge_encoder)(const struct edge_kind *kind, uint8_t *field, uint64_t value);

/* A stable reference to an edge. A block's edges may move in memory when it gains one, but they
 * keep their order. */
struct edge_ref {
  graft_block block;
  uint32_t index;
};

/* Code that the linker writes itself. Its edges lead to the operands that add_code is given. */
struct code_template {
  const void *code;
  uint8_t size;
  uint8_t alignment_log2;
  uint8_t edge_count;
  struct template_edge {
    uint8_t offset;
    uint8_t kind;
    uint8_t operand;
    int8_t addend;
  } edges[5];
};

/* For a processor whose direct branches cannot span a module. See link/thunks.c. */
struct range_extension {
  struct code_template thunk;       /* reaches operand 0 with an indirect jump */
  struct code_template landing_pad; /* accepts that jump, and branches directly to operand 0 */
  bool (*accepts_thunk)(struct bytes code); /* whether code starts with a landing pad of its own */
};

/* The functions that find a thread-local in an image, where every one is static. */
struct static_tls_code {
  struct code_template descriptor;  /* returns the second word of a TLSDESC descriptor */
  struct code_template tlv_thunk;   /* adds a TLV descriptor's offset to the thread pointer */
  struct code_template get_address; /* __tls_get_addr; operand 0 starts the thread-locals */
};

/* The addresses [lowest, highest) within which a module must lie for its EDGE_SHORT edges to
 * reach, and the edges that set those bounds. */
struct reach {
  uint64_t lowest, highest;
  struct edge_ref lowest_edge, highest_edge;
};

/* An import that the module, linked as the executable, defines in place of its library: a variable
 * by a copy relocation, or a function by a canonical PLT entry. See link/copy_relocations.c. */
struct preempted_import {
  graft_symbol symbol; /* now defined in the link */
  uint64_t original;   /* its address in the library */
};

/* What a copy relocation or a canonical PLT entry must know about its import. */
struct import_description {
  bool is_in_library; /* if not, the host gave its address, and it cannot be preempted */
  bool is_function;
  bool is_constant;
  uint64_t size;
};

/* Lowering's one input, `describe_import`, and its results for the later steps. */
struct lowering {
  /* Set if imports may be preempted. It fails the link for one whose library forbids that. */
  bool (*describe_import)(graft_graph *graph, graft_symbol symbol,
                          struct import_description *description);

  bool has_bad_target; /* a live edge leads to an undefined, discarded or pruned symbol */
  bool has_tls_edges;
  bool needs_static_tls;
  bool prefers_static_tls;
  bool needs_adjacent_segments; /* a field that reaches 1 MiB or less leads to another segment */
  struct reach reach;
  VECTOR(struct edge_ref) relaxable;
  graft_symbol first_entry;           /* the symbols of slots and stubs start here */
  const graft_symbol *callable_stubs; /* by target, for raw calls; NULL if none was made */
  VECTOR(struct preempted_import) preempted;
  uint32_t got_slots, stubs, relaxed_loads, bypassed_stubs;
};

struct arch {
  const char *name;
  graft_machine machine;
  const struct edge_kind *edge_kinds;
  uint32_t edge_kind_count;

  /* Visits every live edge once: makes the GOT and stubs, and fills in `lowering`. It is an
   * instance of the loop in link/walk.h, unless the processor has no GOT. */
  bool (*lower)(graft_graph *graph, struct lowering *lowering);

  /* May be NULL. Bypasses the slots and stubs whose targets turned out to be in range. It is an
   * instance of the loop in link/relax.h. */
  bool (*relax)(graft_graph *graph, struct lowering *lowering);

  /* Applies a block's edges to the copy of its content at `memory`. It is an instance of the loop
   * in link/fixup.h. */
  bool (*fix_up)(graft_graph *graph, graft_block block, uint8_t *memory,
                 const struct tls_runtime *tls);
  /* May be NULL. As fix_up, but it also copies the content to `memory`; see link/copy.h. */
  bool (*copy_and_fix_up)(graft_graph *graph, graft_block block, uint8_t *memory,
                          const struct tls_runtime *tls);

  /* Jumps through the slot that is operand 0, and leaves the slot's address in a scratch register
   * for host_lazy_entry. Another thread may change the slot at any time, and the stub must then see
   * the new code as that thread wrote it. Redirectable functions and hot reload use it. */
  const struct code_template *redirect_stub;

  const struct frame_conventions *frames; /* see unwind.h; NULL if it has no unwind tables */
  const struct arch_reload *reload; /* NULL if its code cannot be reloaded; see arch_reload.h */

  /* May be NULL. The compiler flags to suggest when an edge of this kind is out of range. */
  const char *(*remedy)(const struct edge_kind *kind, bool is_inside);

  /* ---- The rest is needed only by a processor that uses src/link's loops. ---- */

  edge_encoder encode;

  uint8_t branch_kind; /* the edge kind of a direct call */
  int8_t pc_addend;    /* the addend with which a call lands exactly on its target */
  /* Whether the edge's field is the operand of a direct call or jump. */
  bool (*is_branch)(const graft_graph *graph, const struct block *block, const struct edge *edge);

  /* Whether the psABI gives an undefined weak symbol the address P in a relative relocation, and
   * makes a branch to it go on with the next instruction. If not, its address is always zero. */
  bool missing_weak_is_at_place;

  /* An executable's thread-locals start this far above the thread pointer, rounded up to their
   * alignment (TLS variant I). If it is zero they end at the thread pointer (variant II). */
  uint8_t thread_control_block_bytes;
  const struct static_tls_code *static_tls_code; /* may be NULL */

  /* The edge kinds, for words of the GOT, that have these formulas. */
  struct {
    uint8_t tp_offset, offset, key, descriptor, tlv_descriptor;
  } tls_kinds;

  struct code_template stub;               /* jumps through the slot that is operand 0 */
  struct code_template callable_stub;      /* the same, after the landing pad of an indirect call */
  struct code_template prologue, epilogue; /* of the functions in .init and .fini */
  /* For each of the first six arguments: code that puts the address of operand 0 in that argument,
   * and jumps to operand 1. */
  const struct code_template *argument_binders;
  const struct range_extension *range_extension; /* may be NULL */
};

/* The processor that graft itself runs on. A link is for it unless an input or the host selects
 * another. */
extern const struct arch *const host_arch;

/* The graph's processor so far. */
static inline const struct arch *arch_of(const graft_graph *graph) {
  return graph->arch ? graph->arch : host_arch;
}

/* NULL if the processor has no edge kind of that number. */
static inline const struct edge_kind *arch_edge_kind(const struct arch *arch, uint32_t kind) {
  return kind < arch->edge_kind_count && arch->edge_kinds[kind].name ? &arch->edge_kinds[kind]
                                                                     : NULL;
}

/* Decides the link's processor, or fails if an earlier input decided on another. `object` is
 * GRAFT_NONE if the host asks. */
bool arch_select(graft_graph *graph, const struct arch *arch, graft_object object);

static inline struct edge *edge_at(const graft_graph *graph, struct edge_ref ref) {
  return block_edges(graph, &graph->blocks.items[ref.block]) + ref.index;
}

/* The edge's kind as its object's format calls it, for messages. */
const char *edge_label(const graft_graph *graph, struct edge_ref ref);

/* Fails the link because the edge cannot reach its target, which is `how_far` ("43.1 TB away"). */
bool fail_out_of_reach(graft_graph *graph, struct edge_ref ref, const char *how_far);
bool fail_at_distance(graft_graph *graph, struct edge_ref ref, uint64_t distance);

/* Whether the edge's field, and the bytes before it that its kind touches, lie in the block. */
static inline bool edge_fits(const struct edge_kind *kind, uint64_t offset, uint64_t block_size) {
  return offset >= kind->bytes_before && range_fits(offset, kind->width, block_size);
}

/* Whether a live edge may lead to this symbol. If not, set lowering->has_bad_target. */
static inline bool is_usable_target(const graft_graph *graph, const struct symbol *symbol) {
  if (symbol->kind == GRAFT_SYMBOL_DEFINED)
    return !(graph->blocks.items[symbol->place].flags & BLOCK_DEAD);
  return symbol->kind != GRAFT_SYMBOL_UNDEFINED || (symbol->flags & GRAFT_SYMBOL_WEAK);
}

#endif
