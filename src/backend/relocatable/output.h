/* The backend whose output is a relocatable BPF object, in the form that libbpf loads.
 *
 * It runs the usual pipeline, with two passes of its own. Before pruning, blocks go to sections of
 * their input names and jump tables are rewritten. The pipeline then lays the sections out and
 * fixes them up in scratch memory. Last, each edge that libbpf must resolve becomes a relocation
 * again, and BTF is written for what is live. */
#ifndef GRAFT_BACKEND_RELOCATABLE_OUTPUT_H
#define GRAFT_BACKEND_RELOCATABLE_OUTPUT_H

#include "arch/bpf/elf.h"
#include "arch/bpf/types.h"
#include "link/link.h"

/* A symbol that has a name and is in a block. */
struct named_place {
  graft_block block;
  graft_symbol symbol;
  uint64_t offset;
};

/* Why a function's jumps cannot be written. It matters only if the function survives pruning. */
struct refusal {
  graft_block function;
  uint32_t offset;
  const char *why;
};

struct output {
  struct link *link;
  graft_graph *graph;
  bool has_entry;
  bool lowers_jump_tables;
  struct bpf_types types;
  VECTOR(struct named_place) places; /* sorted */

  graft_symbol
      zero; /* an absolute: an edge to it stores just its addend, and needs no relocation */
  graft_section tables_section;
  /* By block, for those before `moved_count`: NULL, or the new index of each old instruction of a
   * rewritten function, and of its end. */
  struct moved_code {
    uint32_t *new_index;
    uint32_t old_count;
  } *moved;
  uint32_t moved_count;
  VECTOR(struct refusal) refusals;

  bool *is_referenced; /* by symbol, from pruning on */
};

static inline bool is_code(const graft_graph *graph, const struct block *block) {
  return block_protection(graph, block) == GRAFT_CODE && block->content;
}

/* libbpf refuses a map that is static or hidden, so the output makes each one a plain global. */
static inline bool is_map(const graft_graph *graph, const struct symbol *symbol) {
  return symbol->kind == GRAFT_SYMBOL_DEFINED &&
         !strcmp(graph->blocks.items[symbol->place].input_name, BPF_MAPS_SECTION);
}

/* ---- sections.c ---- */

/* Puts each block in its output section, and decides what pruning keeps. */
bool prepare_sections(struct output *output);

/* The named symbol that starts at the offset or covers it, or NULL. */
const struct symbol *symbol_at(const struct output *output, graft_block block, uint64_t offset);
bool starts_function(const struct output *output, graft_block block, uint64_t offset);

/* ---- jump_tables.c ---- */

bool rewrite_jump_tables(struct output *output);

/* Where an offset in a block's input is now. */
uint64_t moved_offset(const struct output *output, graft_block block, uint64_t offset);

/* ---- btf.c and elf.c, once the blocks are fixed up ---- */

/* Leaves a section empty if the output has no use for it. */
bool write_btf(struct output *output, struct bytes *btf, struct bytes *ext);
bool write_elf(struct output *output, struct bytes *file);

/* Whether the output lists the symbol as undefined. */
static inline bool is_output_extern(const struct output *output, graft_symbol symbol) {
  return output->graph->symbols.items[symbol].kind == GRAFT_SYMBOL_IMPORTED &&
         (output->is_referenced[symbol] || !(output->link->flags & GRAFT_LINK_GC_SECTIONS));
}

static inline uint64_t offset_in_section(const graft_graph *graph, graft_block index) {
  const struct block *block = &graph->blocks.items[index];
  return block->address - graph->sections.items[block->section].address;
}

#endif
