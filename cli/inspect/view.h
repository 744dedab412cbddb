/* A copy of the graph as a pass finds it, indexed by place, for the tools that show a link. */
#ifndef GRAFT_CLI_INSPECT_VIEW_H
#define GRAFT_CLI_INSPECT_VIEW_H

#include "report.h"

#include <graft/graph.h>

struct place {
  graft_block block; /* GRAFT_NONE for something that is in no block */
  uint64_t offset;   /* may lie outside the block */
};

struct view_block {
  graft_block_info info;
  graft_edge *edges;     /* info.edge_count of them, by offset */
  graft_symbol *symbols; /* the named ones, by offset */
  uint32_t symbol_count;
  LIST(graft_symbol) markers; /* those that say where data or code starts, by offset */
};

struct view {
  graft_graph *graph;
  graft_pass_point point;
  graft_machine machine;
  uint32_t object_count, section_count, block_count, symbol_count;
  graft_object_info *objects;
  graft_section_info *sections;
  struct view_block *blocks;
  graft_symbol_info *symbols;
};

typedef LIST(graft_symbol) symbol_list;

struct view *view_graph(graft_graph *graph, graft_pass_point point);

static inline bool has_addresses(const struct view *view) {
  return view->point >= GRAFT_POST_ALLOCATION;
}

static inline bool is_live(const struct view *view, graft_block block) {
  return view->blocks[block].info.flags & GRAFT_BLOCK_LIVE;
}

static inline bool has_address(const struct view *view, graft_symbol symbol) {
  const graft_symbol_info *info = &view->symbols[symbol];
  if (info->kind == GRAFT_SYMBOL_DEFINED)
    return has_addresses(view) && is_live(view, info->block);
  return info->kind == GRAFT_SYMBOL_BOUNDARY ? has_addresses(view)
                                             : info->kind != GRAFT_SYMBOL_UNDEFINED;
}

static inline graft_protection protection_of(const struct view *view, graft_block block) {
  return view->sections[view->blocks[block].info.section].protection;
}

/* Every symbol, local or global, with that name or that C++ name, whose parameter list may be left
 * out. Exits if there is none. */
symbol_list require_symbols(const struct view *view, const char *name);

/* The index of the block's first edge or symbol at or after `offset`. */
uint32_t first_edge_from(const struct view *view, graft_block block, uint64_t offset);
uint32_t first_symbol_from(const struct view *view, graft_block block, uint64_t offset);

/* The named symbol that covers a place, or GRAFT_NONE. */
graft_symbol symbol_at(const struct view *view, struct place place);

/* The place `displacement` bytes past a symbol. */
struct place place_of(const struct view *view, graft_symbol symbol, int64_t displacement);

/* Whether, in code, the kind's addend makes up for the distance from the field to the end of the
 * instruction, as on x86-64. */
bool counts_from_instruction_end(const struct view *view, uint32_t kind);

/* Whether the place is in a stretch of data that the object has marked among its code. */
bool is_marked_as_data(const struct view *view, struct place place);

/* What an edge means to reach, if its field is the last thing in its instruction. */
struct place edge_destination(const struct view *view, graft_block block, const graft_edge *edge);

/* A linker-made block that stands in for a symbol. */
enum proxy {
  NO_PROXY,
  GOT_SLOT,
  STUB,
  THUNK /* which extends a branch's range, or gives it a landing pad */
};

enum proxy proxy_kind(const struct view *view, graft_block block);

/* The symbol that the slot, stub or thunk at `place` leads to. GRAFT_NONE if there is none, or if
 * it has a name of its own. */
graft_symbol proxy_target(const struct view *view, struct place place);

#endif
