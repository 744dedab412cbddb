/* The one builder of unwind records, for the readers of every format and for hand-built graphs.
 *
 * An .eh_frame section is a row of records, each starting with a 32-bit length and a 32-bit id. A
 * CIE, with id 0, holds what functions share. An FDE covers one function: its id is the distance
 * back to its CIE, and the function's address and length follow. Unwinders reach each FDE through a
 * sorted table, so records need not stay next to each other, as long as a CIE precedes its FDEs.
 *
 * In the graph a CIE is a block. FDEs that follow each other, share a CIE and cover the same block
 * of code live and die together, so they are one BLOCK_FDE, which that code owns. Its first edge is
 * to the first FDE's function, and the other functions' edges come later in the same order. Only
 * the first FDE has an edge to the CIE; link/emit.c points the others there.
 *
 * If no code can be dropped, a BLOCK_FDE may instead be an object's whole section, CIEs included.
 * It then has no owner, and one edge for each FDE, which is to that FDE's function. */
#ifndef GRAFT_GRAPH_UNWIND_H
#define GRAFT_GRAPH_UNWIND_H

#include "graph/builder.h"

enum {
  FDE_CIE_FIELD = 4, /* the distance back to its CIE, where a CIE has zero */
  FDE_FUNCTION_FIELD = 8
};

static inline bool is_whole_eh_frame(const struct block *block) {
  return (block->flags & BLOCK_FDE) && block->owner == GRAFT_NONE;
}

struct unwind_builder {
  graft_graph *graph;
  struct block blank; /* the fields that all of its blocks share */
  graft_block block;  /* that holds the latest record */
  uint32_t record;    /* the latest record's offset in that block */
  graft_symbol cie;   /* of that block's FDEs, or GRAFT_NONE if no more may join it */
};

/* The records will be described as coming from that section of `object`, which may be GRAFT_NONE.
 */
static inline void unwind_start(struct unwind_builder *builder, graft_graph *graph,
                                graft_object object, const char *input_name,
                                uint32_t input_section) {
  *builder = (struct unwind_builder){graph,
                                     {.input_name = input_name,
                                      .section = SECTION_EH_FRAME,
                                      .object = object,
                                      .owner = GRAFT_NONE,
                                      .input_section = input_section,
                                      .alignment_log2 = 2},
                                     .cie = GRAFT_NONE};
}

/* ---- Records that an object already has ---- */

struct unwind_record {
  const uint8_t *bytes; /* borrowed; from the length field on */
  uint32_t size;
  uint32_t input_offset;
};

/* Whether a relocation of `width` bytes may be at that offset in the record. */
static inline bool unwind_field_fits(struct unwind_record record, uint64_t offset, unsigned width) {
  return offset >= FDE_FUNCTION_FIELD && offset + width <= record.size;
}

static inline struct block *unwind_add_block(struct unwind_builder *builder,
                                             struct unwind_record record) {
  builder->block = builder->graph->blocks.count;
  builder->record = 0;
  struct block *block = builder_add_blocks(builder->graph, 1);
  if (UNLIKELY(!block))
    return NULL;
  *block = builder->blank;
  block->content = record.bytes;
  block->size = record.size;
  block->input_offset = record.input_offset;
  return block;
}

/* Returns a symbol at the CIE's start. */
static inline graft_symbol unwind_add_cie(struct unwind_builder *builder,
                                          struct unwind_record record) {
  builder->cie = GRAFT_NONE;
  return unwind_add_block(builder, record) ? graph_add_anonymous(builder->graph, builder->block, 0)
                                           : GRAFT_NONE;
}

/* Adds an FDE, with the edge for its function's address. That edge's target is a definition which
 * no other object can override, and its offset is ignored. */
__attribute__((always_inline)) static inline bool unwind_add_fde(struct unwind_builder *builder,
                                                                 struct unwind_record record,
                                                                 graft_symbol cie,
                                                                 struct edge function) {
  graft_graph *graph = builder->graph;
  graft_block code = graph->symbols.items[function.target].place;
  struct edge *edges = builder_edge_room(graph, 2);
  if (UNLIKELY(!edges))
    return false;
  if (builder->cie == cie) {
    struct block *run = &graph->blocks.items[builder->block];
    if (run->owner == code && run->content + run->size == record.bytes &&
        run->further_fdes < UINT16_MAX) {
      builder->record = (uint32_t)run->size;
      run->size += record.size;
      run->further_fdes++;
      function.offset = builder->record + FDE_FUNCTION_FIELD;
      edges[0] = function;
      builder_commit_edges(graph, run, 1);
      return true;
    }
  }
  struct block *block = unwind_add_block(builder, record);
  if (UNLIKELY(!block))
    return false;
  builder->cie = cie;
  block->flags = BLOCK_FDE;
  block->owner = code;
  function.offset = FDE_FUNCTION_FIELD;
  edges[0] = function;
  edges[1] = (struct edge){FDE_CIE_FIELD, GRAFT_EDGE_BACK_DELTA32, cie, 0};
  builder_commit_edges(graph, block, 2);
  return true;
}

/* For a reader's fast path: `count` more FDEs, of `size` bytes in all, follow the latest one and
 * may share its block. Each has one edge, which the caller has written to builder_edge_room. */
static inline void unwind_extend_run(struct unwind_builder *builder, uint32_t count,
                                     uint32_t size) {
  struct block *run = &builder->graph->blocks.items[builder->block];
  run->size += size;
  run->further_fdes += count;
  builder_commit_edges(builder->graph, run, count);
}

/* Adds an edge to the latest record, such as one to a personality routine or an LSDA. Its offset
 * counts from the record's start. Between two calls of the builder, no other block may get edges.
 */
static inline bool unwind_add_edge(struct unwind_builder *builder, struct edge edge) {
  edge.offset += builder->record;
  return graph_add_edge(builder->graph, builder->block, edge);
}

/* ---- Records that the linker writes itself ---- */

/* Ends the records so far with a length of zero, as crtend.o does in a native link, for code that
 * walks them from a label. Calling it again moves the terminator after any newer records. */
bool unwind_terminate(graft_graph *graph);

/* DWARF call frame instructions, enough for one frame that saves every register. */
struct cfa_program {
  uint8_t bytes[128];
  uint32_t size;
};

/* The rules that follow hold from `bytes` further into the function. Under 64. */
void cfa_advance(struct cfa_program *program, unsigned bytes);
/* The canonical frame address (CFA) is that register plus `offset`. */
void cfa_define(struct cfa_program *program, unsigned dwarf_register, uint64_t offset);
/* The register is saved that many 8-byte words below the CFA. */
void cfa_saved(struct cfa_program *program, unsigned dwarf_register, unsigned words);

/* The state of a processor's frame at a function's first instruction. */
struct frame_conventions {
  uint8_t stack_pointer, return_address, frame_pointer; /* DWARF's numbers for them */
  bool call_pushes_return_address;
  uint8_t got_delta32; /* the edge kind for a 32-bit distance to a target's GOT slot */
};

/* Writes a CIE whose code alignment factor is 1 and whose data alignment factor is -8, and returns
 * a symbol at its start. `personality` may be GRAFT_NONE. */
graft_symbol unwind_write_cie(struct unwind_builder *builder,
                              const struct frame_conventions *conventions, graft_symbol personality,
                              uint32_t input_offset);

struct unwind_function {
  graft_symbol cie;     /* from unwind_write_cie */
  bool has_personality; /* as that CIE has */
  graft_symbol start;   /* as unwind_add_fde requires */
  int64_t start_addend;
  uint32_t length;
  graft_symbol lsda; /* GRAFT_NONE if it has none. It needs a personality. */
  int64_t lsda_addend;
  struct bytes instructions; /* copied */
};

bool unwind_write_fde(struct unwind_builder *builder, const struct unwind_function *function,
                      uint32_t input_offset);

#endif
