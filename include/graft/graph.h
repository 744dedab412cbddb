/* The link graph, for hosts that inspect or change a link, or build one with no object file.
 *
 * A block is contiguous content or zero fill. A symbol is a place in a block, an absolute value or
 * an external. An edge goes from an offset in a block to a symbol, and says how to fix up the bytes
 * there. A section groups blocks with one protection. Each is known by its index, from zero up to
 * its count; indices never change during a link.
 *
 *   read -> resolve -> [pre-prune] -> prune -> [post-prune] -> GOT and stubs -> allocate
 *        -> [post-allocation] -> relax -> [pre-fixup] -> copy and fix up -> [post-fixup]
 *
 * A call that changes the graph returns GRAFT_NONE or false on failure. The link then fails with
 * the first such error, even if the pass goes on. A graph belongs to its link's thread, and
 * pointers into it last until the link ends. */
#ifndef GRAFT_GRAPH_H
#define GRAFT_GRAPH_H

#include <graft/graft.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct graft_graph graft_graph;
typedef uint32_t graft_object; /* an object file or archive member in the link */
typedef uint32_t graft_section;
typedef uint32_t graft_block;
typedef uint32_t graft_symbol;

#define GRAFT_NONE UINT32_MAX

/* ---- Passes ---- */

typedef enum graft_pass_point {
  GRAFT_PRE_PRUNE = 0,       /* symbols are resolved; the last chance to mark them live */
  GRAFT_POST_PRUNE = 1,      /* liveness is known; the last chance to add blocks and symbols */
  GRAFT_POST_ALLOCATION = 2, /* the GOT and stubs exist, and everything has an address */
  GRAFT_PRE_FIXUP = 3,       /* edges are relaxed; the last chance to change them */
  GRAFT_POST_FIXUP = 4,      /* content is final, and not yet protected */
} graft_pass_point;

/* Returns false to fail the link, best through graft_graph_fail. */
typedef bool (*graft_pass)(graft_graph *graph, void *context);

/* Passes at one point run in the order in which they were added, on the thread that finishes the
 * link. Returns false as graft_link_add does. */
GRAFT_API bool graft_link_add_pass(graft_link *link, graft_pass_point point, graft_pass pass,
                                   void *context);

/* The link's graph, empty until the link runs. What a host adds to it now is linked along with
 * the inputs, if there are any. NULL if `link` is, and the calls below do not accept that. */
GRAFT_API graft_graph *graft_link_graph(graft_link *link);

/* Fails the link with a copy of `message`. Returns false. */
GRAFT_API bool graft_graph_fail(graft_graph *graph, const char *message);

/* ---- Statistics ---- */

typedef struct graft_link_stats {
  size_t size;

  /* The nanoseconds of each phase of graft_link_finish. Constructors are not timed. */
  uint64_t read_ns;    /* objects and archive members into the graph */
  uint64_t resolve_ns; /* with any fallback inputs that it opens */
  uint64_t prune_ns;
  uint64_t lower_ns; /* making the GOT and stubs */
  uint64_t allocate_ns;
  uint64_t relax_ns;
  uint64_t fixup_ns;  /* copying and fixing up */
  uint64_t finish_ns; /* protecting and registering; for BPF, checking and compiling */
  uint64_t pass_ns;   /* the host's passes */

  uint64_t got_slots;
  uint64_t stubs;
  uint64_t relaxed_loads;  /* that no longer read their GOT slot */
  uint64_t bypassed_stubs; /* branches that go straight to a target outside the link */
} graft_link_stats;

/* If the link succeeds, it fills as much of `stats` as stats->size allows. So `stats` must last
 * until the link ends. A link without this call reads no clock. The call can slow the link of
 * a very long .text by up to a tenth. Returns false as graft_link_add does. */
GRAFT_API bool graft_link_record_stats(graft_link *link, graft_link_stats *stats);

/* ---- Edge kinds ----
 *
 * S is the target's address, A the addend, P the address of the field, and GOT the start of the
 * module's GOT. A value that does not fit its field fails the link. A request is turned into
 * another kind when the GOT and stubs are made, so it cannot be added after GRAFT_POST_PRUNE. */
typedef enum graft_edge_kind {
  GRAFT_EDGE_KEEP_ALIVE = 0,       /* writes nothing */
  GRAFT_EDGE_POINTER64 = 1,        /* S + A */
  GRAFT_EDGE_POINTER32 = 2,        /* S + A, unsigned */
  GRAFT_EDGE_POINTER32_SIGNED = 3, /* S + A, signed */
  GRAFT_EDGE_POINTER16 = 4,        /* S + A, signed or unsigned */
  GRAFT_EDGE_POINTER8 = 5,         /* S + A, signed or unsigned */
  GRAFT_EDGE_DELTA64 = 6,          /* S + A - P */
  GRAFT_EDGE_DELTA32 = 7,          /* S + A - P, signed */
  GRAFT_EDGE_DELTA16 = 8,          /* S + A - P, signed */
  GRAFT_EDGE_DELTA8 = 9,           /* S + A - P, signed */
  GRAFT_EDGE_BACK_DELTA32 = 10,    /* P - S + A, signed */
  GRAFT_EDGE_SIZE64 = 11,          /* the target's size + A */
  GRAFT_EDGE_SIZE32 = 12,          /* the target's size + A, unsigned */
  GRAFT_EDGE_SUBTRAHEND = 13,      /* writes nothing; its target is B for the edge after it */
  GRAFT_EDGE_DIFFERENCE64 = 14,    /* S + A - B */
  GRAFT_EDGE_DIFFERENCE32 = 15,    /* S + A - B, signed */

  /* x86-64. In an instruction that ends with the field, A is -4. */
  GRAFT_X86_BRANCH32 = 32,       /* S + A - P, through a stub if S is outside the link */
  GRAFT_X86_GOT_DELTA32 = 33,    /* request: DELTA32 to the target's GOT slot */
  GRAFT_X86_GOT_DELTA64 = 34,    /* request: DELTA64 to that slot */
  GRAFT_X86_GOT_LOAD32 = 35,     /* request: SLOT_LOAD32 of that slot */
  GRAFT_X86_GOT_OFFSET32 = 36,   /* request: FROM_GOT32 to that slot */
  GRAFT_X86_GOT_OFFSET64 = 37,   /* request: FROM_GOT64 to that slot */
  GRAFT_X86_STUB_OFFSET64 = 38,  /* request: FROM_GOT64, through a stub if S is outside */
  GRAFT_X86_FROM_GOT32 = 39,     /* S + A - GOT, signed */
  GRAFT_X86_FROM_GOT64 = 40,     /* S + A - GOT */
  GRAFT_X86_SLOT_LOAD32 = 41,    /* DELTA32 to a GOT slot, which relaxing may bypass */
  GRAFT_X86_STUB_BRANCH32 = 42,  /* DELTA32 to a stub, which relaxing may bypass */
  GRAFT_X86_RELAXED_LEA = 43,    /* DELTA32, and the mov before it becomes a lea */
  GRAFT_X86_RELAXED_CALL = 44,   /* DELTA32, and the indirect call becomes direct */
  GRAFT_X86_RELAXED_JUMP = 45,   /* DELTA32, and the indirect jump becomes direct */
  GRAFT_X86_TP_OFFSET32 = 46,    /* a thread-local's offset from the thread pointer + A, signed */
  GRAFT_X86_TP_OFFSET64 = 47,    /* the same in 64 bits */
  GRAFT_X86_TLS_OFFSET32 = 48,   /* its offset in its module's thread-locals + A, signed */
  GRAFT_X86_TLS_OFFSET64 = 49,   /* the same in 64 bits */
  GRAFT_X86_TLS_KEY64 = 50,      /* the key under which threads find those thread-locals */
  GRAFT_X86_TLS_DESCRIPTOR = 51, /* 16 bytes: a TLSDESC function and its argument */
  GRAFT_X86_TLV_DESCRIPTOR = 52, /* 24 bytes: a Mach-O thunk, a key and an offset */
  GRAFT_X86_TLS_IE32 = 53,       /* request: DELTA32 to a slot that holds TP_OFFSET64 */
  GRAFT_X86_TLS_GD32 = 54,       /* request: DELTA32 to a TLS_KEY64 and a TLS_OFFSET64 */
  GRAFT_X86_TLS_LD32 = 55,       /* request: DELTA32 to a TLS_KEY64 and a zero */
  GRAFT_X86_TLS_DESC32 = 56,     /* request: DELTA32 to a TLS_DESCRIPTOR */
  GRAFT_X86_TLV_LOAD32 = 57,     /* request: GOT_LOAD32 of a TLV_DESCRIPTOR */

  /* BPF, which also has KEEP_ALIVE, POINTER64, POINTER32 and SUBTRAHEND. In code, an edge's offset
   * and P are those of the whole instruction. */
  GRAFT_BPF_LOAD64 = 64,      /* S + A, in the two immediates of a lddw */
  GRAFT_BPF_BRANCH32 = 65,    /* (S + A - P) / 8 - 1, in the immediate of a call or a gotol */
  GRAFT_BPF_BRANCH16 = 66,    /* the same, in the offset of a jump */
  GRAFT_BPF_INDEX_TABLE = 67, /* S + A, in the immediate of a gotox that takes an index into S */
  GRAFT_BPF_INDEX_ENTRY = 68, /* (S + A - B) / 8 - 1, in 32 bits of such a table; B is the gotox */

  /* AArch64's start at 80, in <graft/aarch64.h>. */
} graft_edge_kind;

/* Such as "Delta32", or NULL for a kind that the graph's processor does not have. */
GRAFT_API const char *graft_edge_kind_name(const graft_graph *graph, uint32_t kind);

/* ---- Reading ----
 *
 * Set info->size before asking for an item. The call returns false if there is no such item. */

typedef enum graft_machine {
  GRAFT_MACHINE_X86_64 = 1,
  GRAFT_MACHINE_BPF = 2,
  GRAFT_MACHINE_AARCH64 = 3,
} graft_machine;

GRAFT_API graft_machine graft_graph_machine(const graft_graph *graph);
GRAFT_API uint32_t graft_graph_object_count(const graft_graph *graph);
GRAFT_API uint32_t graft_graph_section_count(const graft_graph *graph);
GRAFT_API uint32_t graft_graph_block_count(const graft_graph *graph);
GRAFT_API uint32_t graft_graph_symbol_count(const graft_graph *graph);

typedef struct graft_object_info {
  size_t size;
  const char *name;        /* "app.o", or "libz.a(crc32.o)" */
  graft_symbol pulled_for; /* the symbol that pulled this member in, or GRAFT_NONE */
  graft_object pulled_by;  /* the object that needed that symbol, or GRAFT_NONE for a root */
} graft_object_info;

typedef enum graft_protection {
  GRAFT_CODE = 0,
  GRAFT_CONSTANTS = 1,
  GRAFT_DATA = 2,
  GRAFT_THREAD_DATA = 3, /* addresses here are offsets in the module's thread-locals */
} graft_protection;

typedef struct graft_section_info {
  size_t size;
  const char *name;
  uint64_t address; /* this and length are known from GRAFT_POST_ALLOCATION on */
  uint64_t length;
  uint64_t protection; /* a graft_protection */
} graft_section_info;

enum graft_block_flag {
  GRAFT_BLOCK_LIVE = 1 << 0,     /* known from GRAFT_POST_PRUNE on; before, every block is live */
  GRAFT_BLOCK_RETAINED = 1 << 1, /* a root: a constructor table, SHF_GNU_RETAIN, no_dead_strip */
};

typedef struct graft_block_info {
  size_t size;
  const char *input_section; /* the name that its object gave it, such as ".text.main" */
  uint64_t input_offset;     /* where it began in that section */
  const uint8_t *content;    /* NULL for zero fill; fixed up at GRAFT_POST_FIXUP */
  uint64_t length;
  uint64_t alignment;
  uint64_t address; /* known from GRAFT_POST_ALLOCATION on */
  uint64_t flags;   /* graft_block_flag bits */
  graft_section section;
  graft_object object; /* GRAFT_NONE if the linker or the host made it */
  graft_block owner;   /* the block that it lives and dies with, or GRAFT_NONE */
  uint32_t edge_count;
} graft_block_info;

typedef enum graft_symbol_kind {
  GRAFT_SYMBOL_UNDEFINED = 0, /* an external that nothing defines so far */
  GRAFT_SYMBOL_DEFINED = 1,   /* a place in a block */
  GRAFT_SYMBOL_ABSOLUTE = 2,
  GRAFT_SYMBOL_IMPORTED = 3, /* an external that was found outside the link */
  GRAFT_SYMBOL_BOUNDARY = 4, /* the start or the end of a section */
} graft_symbol_kind;

enum graft_symbol_flag {
  GRAFT_SYMBOL_GLOBAL = 1 << 0, /* the whole link shares its name; otherwise it is local */
  GRAFT_SYMBOL_WEAK = 1 << 1,
  GRAFT_SYMBOL_HIDDEN = 1 << 2, /* global, but the module does not export it */
  GRAFT_SYMBOL_FUNCTION = 1 << 3,
  GRAFT_SYMBOL_THREAD_LOCAL = 1 << 4,
  GRAFT_SYMBOL_ROOT = 1 << 5, /* the entry, a root of the link, or marked live */
  /* An anonymous symbol with one of these marks where data starts among code, or code resumes. They
   * come from ELF's mapping symbols $d and $x, and from arm64 Mach-O's LC_DATA_IN_CODE. */
  GRAFT_SYMBOL_STARTS_DATA = 1 << 6,
  GRAFT_SYMBOL_STARTS_CODE = 1 << 7,
};

typedef struct graft_symbol_info {
  size_t size;
  const char *name; /* NULL if anonymous */
  uint64_t offset;  /* in its block */
  uint64_t length;
  uint64_t address;      /* of an absolute or import; of the rest, from GRAFT_POST_ALLOCATION on */
  uint64_t flags;        /* graft_symbol_flag bits */
  uint32_t kind;         /* a graft_symbol_kind */
  graft_block block;     /* of a defined symbol, or GRAFT_NONE */
  graft_section section; /* of a defined symbol or a boundary, or GRAFT_NONE */
  graft_object object;   /* that defines it, or else first names it; or GRAFT_NONE */
} graft_symbol_info;

/* This struct will not grow. */
typedef struct graft_edge {
  uint32_t kind;
  graft_symbol target;
  uint64_t offset;
  int64_t addend;
} graft_edge;

GRAFT_API bool graft_graph_get_object(const graft_graph *graph, graft_object object,
                                      graft_object_info *info);
GRAFT_API bool graft_graph_get_section(const graft_graph *graph, graft_section section,
                                       graft_section_info *info);
GRAFT_API bool graft_graph_get_block(const graft_graph *graph, graft_block block,
                                     graft_block_info *info);
GRAFT_API bool graft_graph_get_symbol(const graft_graph *graph, graft_symbol symbol,
                                      graft_symbol_info *info);
GRAFT_API bool graft_graph_get_edge(const graft_graph *graph, graft_block block, uint32_t index,
                                    graft_edge *edge);

/* The global symbol of that name, or GRAFT_NONE. */
GRAFT_API graft_symbol graft_graph_find_symbol(const graft_graph *graph, const char *name);

/* ---- Changing ---- */

/* Says which processor the link is for, before it runs. Without this call, the first object
 * decides, or the first block of code or processor's own edge kind that the host adds: those are
 * taken to be for the processor that graft runs on. It fails if that has decided on another. */
GRAFT_API bool graft_graph_set_machine(graft_graph *graph, graft_machine machine);

/* Finds or makes the section of that name. */
GRAFT_API graft_section graft_graph_add_section(graft_graph *graph, const char *name,
                                                graft_protection protection);

/* Adds a copy of `content`, or zero fill if it is NULL. `alignment` is a power of two. */
GRAFT_API graft_block graft_graph_add_block(graft_graph *graph, graft_section section,
                                            const void *content, uint64_t length,
                                            uint64_t alignment);

/* Defines a place in a block. `flags` are graft_symbol_flag bits; a local's name may be NULL. A
 * global meets other symbols of its name as if it came from an object. */
GRAFT_API graft_symbol graft_graph_add_symbol(graft_graph *graph, const char *name,
                                              graft_block block, uint64_t offset, uint64_t length,
                                              uint64_t flags);
GRAFT_API graft_symbol graft_graph_add_absolute(graft_graph *graph, const char *name,
                                                uint64_t value, uint64_t flags);

/* The global symbol of that name, added as an external if it is new. */
GRAFT_API graft_symbol graft_graph_add_external(graft_graph *graph, const char *name,
                                                uint64_t flags);

GRAFT_API bool graft_graph_add_edge(graft_graph *graph, graft_block block, const graft_edge *edge);

/* Replaces an edge: to retarget it, change its addend, or disarm it as GRAFT_EDGE_KEEP_ALIVE. */
GRAFT_API bool graft_graph_set_edge(graft_graph *graph, graft_block block, uint32_t index,
                                    const graft_edge *edge);

/* Drops the definition of a global, so that it is looked up outside the link as a strong external
 * is. Edges to the symbol follow it. Its block stays, unless pruning finds that nothing needs it.
 */
GRAFT_API bool graft_graph_make_import(graft_graph *graph, graft_symbol symbol);

/* Defines an external as code that puts the address of `context` in an argument register and jumps
 * to `function`, which can so tell its callers apart. `argument` counts the integer and pointer
 * arguments, from 1 to 6. The module does not export the symbol. */
GRAFT_API bool graft_graph_define_thunk(graft_graph *graph, graft_symbol symbol,
                                        const void *function, unsigned argument,
                                        graft_symbol context);

/* Makes the symbol a root, so that pruning keeps it and all that it needs. */
GRAFT_API bool graft_graph_mark_live(graft_graph *graph, graft_symbol symbol);

/* The block's content, to be changed in place. NULL on failure. */
GRAFT_API uint8_t *graft_graph_edit_block(graft_graph *graph, graft_block block);

#ifdef __cplusplus
}
#endif

#endif
