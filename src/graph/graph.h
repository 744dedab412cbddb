/* The link graph: flat arrays in one arena, with 32-bit indices between them.
 *
 * Invariants:
 * - A global name has one symbol. Defining it changes that symbol in place, so edges made earlier
 *   need no patching.
 * - A block's edges are one run of the edge array, and each one's field lies inside the block.
 *   A long block of code may also have relocations with no edge; see raw_relocations.h.
 * - Content and names are borrowed from the inputs until the link ends.
 * - Adding to an array may move it: hold indices across additions, never pointers.
 *
 * A function that fails sets graph->error and returns false or GRAFT_NONE. */
#ifndef GRAFT_GRAPH_GRAPH_H
#define GRAFT_GRAPH_GRAPH_H

#include "base/arena.h"
#include "base/error.h"
#include "base/placement.h"
#include "graph/names.h"
#include "graph/raw_relocations.h"

#include <graft/graph.h>

#define MAX_SYMBOLS ((1u << 24) - 1)            /* an edge holds its target in 24 bits */
#define MAX_CONTENT_BYTES ((uint64_t)INT32_MAX) /* of one block that is not zero fill */
#define MAX_IMAGE_BYTES ((uint64_t)1 << 40)
#define MAX_ALIGNMENT_LOG2 30

/* The values of object.format and object.abi. format/format.h has those after ELF and ABI_HOST.
 *
 * One name can mean different functions to code that was built for different systems. So an object
 * has an ABI, and each of its imports is looked up for that ABI. */
enum {
  FORMAT_ELF = 0,
  ABI_HOST = 0,
  ABI_COUNT = 4,
};

struct object {
  const char *name;
  struct bytes bytes;
  graft_symbol pulled_for;
  graft_object pulled_by;
  graft_block first_block; /* its blocks are one run */
  uint32_t block_count;
  /* Native ELF only, for its debugging sections: what each section and symbol of the file became.
   */
  graft_block *section_blocks;
  graft_symbol *symbols;
  const struct found_name *names; /* of its globals, if they were looked up ahead; or NULL */
  uint32_t symbol_count;
  uint8_t format;
  uint8_t abi;
  bool has_host_abi;     /* it was added with GRAFT_INPUT_HOST_ABI */
  bool lacks_static_tls; /* none of its blocks has an EDGE_STATIC_TLS edge; false if that is not
                            known */
};

/* Sections that every graph has, at these indices. Within a protection they are laid out in this
 * order, and the inputs' own sections come just before SECTION_TEXT, RODATA, DATA and TDATA. */
enum standard_section {
  SECTION_INIT, /* fragments that run as one function */
  SECTION_FINI,
  SECTION_STUBS,
  SECTION_TEXT,
  SECTION_GOT,
  SECTION_IFUNC_SLOTS, /* each holds a resolver until the module starts, then its result */
  SECTION_PREINIT_ARRAY,
  SECTION_INIT_ARRAY,
  SECTION_FINI_ARRAY,
  SECTION_EH_FRAME,
  SECTION_RODATA,
  SECTION_DATA,
  SECTION_BSS,
  SECTION_LARGE_BSS, /* last, because only 64-bit fields refer to it */
  SECTION_TDATA,
  SECTION_TBSS,
  STANDARD_SECTION_COUNT,
};

enum {
  PROTECTION_COUNT = GRAFT_THREAD_DATA + 1
};

struct section {
  const char *name;
  uint64_t address;
  uint64_t size;
  uint64_t content_size; /* the rest is zero fill */
  uint8_t protection;    /* a graft_protection */
  uint8_t alignment_log2;
};

enum block_flag {
  BLOCK_DEAD = 1 << 0,
  BLOCK_RETAINED = 1 << 1,      /* live even when pruning from roots */
  BLOCK_DISCARDABLE = 1 << 2,   /* live only if needed, even when not pruning from roots */
  BLOCK_FDE = 1 << 3,           /* unwind records, as graph/unwind.h describes */
  BLOCK_KEEPS_PHASE = 1 << 4,   /* its address must equal input_offset, modulo the alignment */
  BLOCK_OWNS_CONTENT = 1 << 5,  /* content is a writable copy in the arena */
  BLOCK_HAS_EDGE_ROOM = 1 << 6, /* its run of edges has room up to the next power of two */
  BLOCK_RANKED = 1 << 7,        /* it is laid out ahead of its section's other blocks */
};

struct block {
  const uint8_t *content; /* NULL for zero fill */
  const char *input_name; /* of the input section */
  uint64_t size;
  uint64_t address;
  uint32_t first_edge;
  uint32_t edge_count;
  graft_section section;
  graft_object object;
  graft_block owner;      /* if set, this block is live whenever its owner is, and is no root */
  uint32_t input_section; /* that section's index in its object */
  uint32_t input_offset;
  uint8_t alignment_log2;
  uint8_t flags;         /* block_flag bits */
  uint16_t further_fdes; /* in a BLOCK_FDE, after the first */
};

/* An internal addition to graft_symbol_kind. No symbol has it once symbols are resolved. */
enum {
  SYMBOL_COMMON = GRAFT_SYMBOL_BOUNDARY + 1, /* `value` is its alignment, `place` its section */
};

/* Internal additions to graft_symbol_flag. */
enum symbol_flag {
  SYMBOL_PUBLIC_FLAGS = (GRAFT_SYMBOL_STARTS_CODE << 1) - 1,
  SYMBOL_IFUNC = 1 << 8,      /* its place holds a resolver that returns the real function */
  SYMBOL_ONE_COPY = 1 << 9,   /* data that a definition outside the link overrides */
  SYMBOL_DISCARDED = 1 << 10, /* an undefined local whose section is not in the link */
  SYMBOL_SYNTHETIC = 1 << 11, /* defined by the linker, and never exported */
  SYMBOL_OVERRIDABLE = GRAFT_SYMBOL_WEAK | SYMBOL_SYNTHETIC, /* by a later definition */
  SYMBOL_ABI_SHIFT = 12,
  SYMBOL_ABI_BITS = (ABI_COUNT - 1) << SYMBOL_ABI_SHIFT, /* the ABI for which it is imported */
  SYMBOL_MANY_ABIS = 1 << 14,      /* undefined, and used by objects of different ABIs */
  SYMBOL_OWN_CONVENTION = 1 << 15, /* a foreign ABI's callers need a definition in their format */
};

static inline unsigned abi_of_flags(unsigned symbol_flags) {
  return (symbol_flags & SYMBOL_ABI_BITS) >> SYMBOL_ABI_SHIFT;
}

/* kind        place                value
 * UNDEFINED   -                    -
 * DEFINED     a block              the offset in it
 * ABSOLUTE    -                    the value
 * IMPORTED    a tls_area, if TLS   the address, or the offset in that area
 * BOUNDARY    a section            0 for its start, 1 for its end */
struct symbol {
  const char *name; /* NULL if anonymous */
  uint64_t value;
  uint64_t size;
  uint32_t place;
  uint16_t flags;
  uint8_t kind;
};

/* The value of an import that a paused link will get later. */
#define UNBOUND_ADDRESS UINT64_MAX

/* Turns a global's definition into a strong reference. */
static inline void symbol_make_import(struct symbol *symbol) {
  unsigned kept = symbol->flags & SYMBOL_PUBLIC_FLAGS & ~GRAFT_SYMBOL_WEAK;
  *symbol = (struct symbol){symbol->name, .size = symbol->size, .flags = (uint16_t)kept};
}

struct edge {
  uint32_t offset;
  uint32_t kind : 8;
  uint32_t target : 24;
  int64_t addend;
};

/* A constructor or destructor table that has a priority. Lower ranks come first in the section, and
 * blocks without a rank last. */
struct ranked_block {
  graft_block block;
  uint32_t rank;
};

/* A block whose edges are counted, and have yet to be converted from its format's records. */
struct deferred_edges {
  const uint8_t *records; /* NULL once they all are */
  graft_block block;
  uint32_t done;
};

enum {
  STAGE_BUILDING = -1
}; /* before the first graft_pass_point */

struct graft_graph {
  struct arena *arena;
  graft_error *error;
  const struct arch *arch;       /* NULL until the first object or block decides */
  int stage;                     /* the last graft_pass_point that was reached */
  const struct workers *workers; /* see base/parallel.h; usually NULL */

  VECTOR(struct object) objects;
  VECTOR(struct section) sections;
  VECTOR(struct block) blocks;
  VECTOR(struct symbol) symbols;
  VECTOR(struct edge) edges;
  struct name_table names;

  /* Indices in `names` of the symbols that became common or strongly undefined. The archive search
   * looks for them. */
  VECTOR(uint32_t) wanted_names;
  VECTOR(graft_symbol) new_imports; /* dropped definitions, not yet resolved as imports */
  VECTOR(struct ranked_block) ranked_blocks;
  VECTOR(graft_block) host_unwind_blocks; /* not yet registered; see link/host_frames.c */
  VECTOR(struct tls_area) tls_areas;      /* of imported thread-locals */
  struct tls_area own_tls;
  uint64_t *addresses; /* of each symbol, from allocation on */

  /* Set unless a pass, dead stripping or reload needs a block for each function. A reader may then
   * leave a section whole instead of splitting it at its symbols. The linked bytes are the same. */
  bool allows_coarse_blocks;

  /* The graph will not be linked, so a reader may stop before the relocations. */
  bool reads_only_symbols;

  /* A reader may leave its blocks' edges to format_read_deferred_edges. */
  bool defers_edges;
  VECTOR(struct deferred_edges) deferred_edges;

  /* Set if only the pipeline's own steps will look at the graph or change it. A reader may then
   * leave relocations raw, leave .eh_frame whole, and count plain_locals. */
  bool allows_shortcuts;
  /* This many symbols at the start of `symbols` are locals in a block, and are neither thread-local
   * nor ifuncs. They are most of a single object's symbols, and resolving and lowering skip them.
   */
  uint32_t plain_locals;
  VECTOR(struct raw_relocations) raw_relocations;

  bool is_cold; /* the inputs are unlikely to be in the cache; see session/prefetch.c */
  uint16_t prefetch_distance; /* see graph_prefetch_ahead */

  bool allows_duplicates;  /* the first strong definition of a name wins */
  struct renames *renames; /* see renames.h; usually NULL */

  /* Set by whoever adds such a thing, so that ordinary links skip the step that handles it. */
  bool has_discardable_blocks; /* or blocks whose owner is discardable */
  bool has_dead_blocks;
  bool has_commons;
  bool has_ifuncs;
  bool has_linkonce;
  bool has_unwind_labels;         /* so the unwind records need a terminator */
  bool has_versions;              /* a global's name has an @ */
  bool has_many_abis;             /* a symbol has SYMBOL_MANY_ABIS or SYMBOL_OWN_CONVENTION */
  uint8_t foreign_abis;           /* a bit for each ABI that an object has, other than the host's */
  uint8_t formats;                /* a bit for each format that an object has */
  graft_block unwind_terminator;  /* zero until there is one */
  graft_object exec_stack_object; /* the first that asks for one */
};

/* The graph must be all zeros. */
bool graph_init(graft_graph *graph, struct arena *arena);

/* A copy that shares the graph's arrays, and has an error already. Failing it again takes no memory
 * and changes nothing, so the body of a parallel loop can pass it to code that may fail. */
graft_graph *graph_muted_copy(const graft_graph *graph);

/* As prefetch_ahead, for a loop that a link of one small object runs too. Such a link has a
 * distance of zero. A full distance would reach into memory that is not the link's, and slow down
 * any thread that is writing there. */
PREFETCHER graph_prefetch_ahead(const graft_graph *graph, const void *item) {
  prefetch_at(item, graph->prefetch_distance);
}

/* A cold link waits longer for the address translation of each page of a long range than for its
 * bytes. Reading one byte of each page first lets the processor translate several addresses at
 * once. */
static inline bool graph_should_touch_pages(const graft_graph *graph, struct bytes range) {
  return GRAFT_FAST_PATHS && UNLIKELY(range.size > 2 * (size_t)PAGE_BYTES) && graph->is_cold;
}

static inline struct edge *block_edges(const graft_graph *graph, const struct block *block) {
  return graph->edges.items + block->first_edge;
}

static inline graft_protection block_protection(const graft_graph *graph,
                                                const struct block *block) {
  return graph->sections.items[block->section].protection;
}

/* Finds or makes a section. If one name is used both for constants and for code or data, the
 * section gets the protection of the code or data. */
graft_section graph_section(graft_graph *graph, const char *name, graft_protection protection);

/* Adds a block that belongs to no object. `content` is borrowed. */
graft_block graph_add_block(graft_graph *graph, graft_section section, const uint8_t *content,
                            uint64_t size, unsigned alignment_log2);

/* Makes the block's content writable, turning zero fill into zeros. */
uint8_t *graph_edit_content(graft_graph *graph, graft_block block);

/* Appends an edge whose field the caller has checked. Any block will do; it is cheapest for the
 * one whose edges were added last. */
bool graph_add_edge(graft_graph *graph, graft_block block, struct edge edge);

static inline bool is_live_definition(const graft_graph *graph, const struct symbol *symbol) {
  return LIKELY(symbol->kind == GRAFT_SYMBOL_DEFINED) &&
         (LIKELY(!graph->has_dead_blocks) ||
          !(graph->blocks.items[symbol->place].flags & BLOCK_DEAD));
}

/* Whether an archive member that defines the symbol belongs in the link. */
static inline bool symbol_is_wanted(const struct symbol *symbol) {
  return UNLIKELY(symbol->kind == SYMBOL_COMMON) ||
         (symbol->kind == GRAFT_SYMBOL_UNDEFINED && !(symbol->flags & GRAFT_SYMBOL_WEAK));
}

bool graph_reserve_symbols(graft_graph *graph, size_t extra);

/* Adds a symbol that no name leads to. */
graft_symbol graph_add_local(graft_graph *graph, struct symbol symbol);
graft_symbol graph_add_anonymous(graft_graph *graph, graft_block block, uint64_t offset);

/* Moves `symbol` to the start of the block that `home` is in, and gives it that block's size. */
static inline void graph_define_at(graft_graph *graph, graft_symbol symbol, graft_symbol home) {
  struct symbol *moved = &graph->symbols.items[symbol];
  moved->kind = GRAFT_SYMBOL_DEFINED;
  moved->place = graph->symbols.items[home].place;
  moved->value = 0;
  moved->size = graph->blocks.items[moved->place].size;
}

/* Merges one object's global symbol into the link's, by the native rules. A strong definition
 * overrides a common one, which overrides a weak one, which overrides an undefined symbol. The
 * first weak definition stays, commons take the largest size, and two strong definitions are an
 * error. `name` is an index in graph->names. Returns the link's symbol for that name. */
graft_symbol graph_merge_global(graft_graph *graph, uint32_t name, struct symbol symbol,
                                graft_object object);

/* Looking up a known global reads a hash slot, then its entry, then the name's text and the symbol,
 * and each read may miss the cache. This prefetches the last three for a batch of names, after
 * names_prefetch has been called for each. */
PREFETCHER graph_prefetch_globals(const graft_graph *graph, const struct name *names,
                                  uint32_t count) {
  const struct name_table *table = &graph->names;
  if (!table->entries.count)
    return;
  for (uint32_t i = 0; i < count; i++)
    __builtin_prefetch(names_guess(table, names[i]));
  for (uint32_t i = 0; i < count; i++) {
    const struct name_entry *entry = names_guess(table, names[i]);
    __builtin_prefetch(entry->name.text);
    __builtin_prefetch(&graph->symbols.items[min_u64(entry->symbol, graph->symbols.count)]);
  }
}

/* Merges a global whose name has not been entered yet. symbol.name is borrowed. */
graft_symbol graph_add_global(graft_graph *graph, struct symbol symbol, graft_object object);

graft_symbol graph_find_global(const graft_graph *graph, const char *name);

#endif
