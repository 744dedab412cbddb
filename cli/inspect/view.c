#include "inspect/view.h"

#include <graft/aarch64.h>
#include <stdlib.h>
#include <string.h>

/* A subtrahend shares its offset with the edge that uses it, and comes first. */
static int compare_edges(const void *left, const void *right) {
  const graft_edge *a = left;
  const graft_edge *b = right;
  return a->offset != b->offset ? COMPARE(a->offset, b->offset) : COMPARE(a->kind, b->kind);
}

/* Of several names for one place the best comes last: a sized one, then a global. */
static int compare_symbols(const void *left, const void *right, void *context) {
  const struct view *view = context;
  const graft_symbol_info *a = &view->symbols[*(const graft_symbol *)left];
  const graft_symbol_info *b = &view->symbols[*(const graft_symbol *)right];
  if (a->offset != b->offset)
    return COMPARE(a->offset, b->offset);
  if (a->length != b->length)
    return COMPARE(a->length, b->length);
  int order = COMPARE(a->flags & GRAFT_SYMBOL_GLOBAL, b->flags & GRAFT_SYMBOL_GLOBAL);
  return order ? order : COMPARE(a, b);
}

static void copy_block(struct view *view, graft_block index) {
  struct view_block *block = &view->blocks[index];
  block->info.size = sizeof block->info;
  graft_graph_get_block(view->graph, index, &block->info);
  block->edges = allocate(block->info.edge_count, sizeof *block->edges);
  for (uint32_t i = 0; i < block->info.edge_count; i++)
    graft_graph_get_edge(view->graph, index, i, &block->edges[i]);
  qsort(block->edges, block->info.edge_count, sizeof *block->edges, compare_edges);
}

static void copy_symbol(struct view *view, graft_symbol index) {
  graft_symbol_info *symbol = &view->symbols[index];
  symbol->size = sizeof *symbol;
  graft_graph_get_symbol(view->graph, index, symbol);
  if (symbol->name && !*symbol->name)
    symbol->name = NULL;
  if (symbol->kind != GRAFT_SYMBOL_DEFINED)
    return;
  struct view_block *block = &view->blocks[symbol->block];
  if (symbol->flags & (GRAFT_SYMBOL_STARTS_DATA | GRAFT_SYMBOL_STARTS_CODE))
    LIST_ADD(&block->markers, index);
  if (!symbol->name)
    return;
  block->symbols = list_make_room(block->symbols, block->symbol_count, sizeof *block->symbols);
  block->symbols[block->symbol_count++] = index;
}

struct view *view_graph(graft_graph *graph, graft_pass_point point) {
  struct view *view = allocate(1, sizeof *view);
  *view = (struct view){.graph = graph,
                        .point = point,
                        .machine = graft_graph_machine(graph),
                        .object_count = graft_graph_object_count(graph),
                        .section_count = graft_graph_section_count(graph),
                        .block_count = graft_graph_block_count(graph),
                        .symbol_count = graft_graph_symbol_count(graph)};
  view->objects = allocate(view->object_count, sizeof *view->objects);
  view->sections = allocate(view->section_count, sizeof *view->sections);
  view->blocks = allocate(view->block_count, sizeof *view->blocks);
  view->symbols = allocate(view->symbol_count, sizeof *view->symbols);
  for (graft_object i = 0; i < view->object_count; i++) {
    view->objects[i].size = sizeof *view->objects;
    graft_graph_get_object(graph, i, &view->objects[i]);
  }
  for (graft_section i = 0; i < view->section_count; i++) {
    view->sections[i].size = sizeof *view->sections;
    graft_graph_get_section(graph, i, &view->sections[i]);
  }
  for (graft_block i = 0; i < view->block_count; i++)
    copy_block(view, i);
  for (graft_symbol i = 0; i < view->symbol_count; i++)
    copy_symbol(view, i);
  for (struct view_block *block = view->blocks; block < view->blocks + view->block_count; block++) {
    if (block->symbol_count)
      qsort_r(block->symbols, block->symbol_count, sizeof *block->symbols, compare_symbols, view);
    if (block->markers.count)
      qsort_r(block->markers.items, block->markers.count, sizeof *block->markers.items,
              compare_symbols, view);
  }
  return view;
}

static bool is_cxx_name_of(const char *name, const char *symbol) {
  const char *full = demangle(symbol);
  return starts_with(full, name) && (!full[strlen(name)] || strchr("([", full[strlen(name)]));
}

static bool is_same_name(const char *name, const char *symbol) {
  return strcmp(name, symbol) == 0;
}

static symbol_list matching_symbols(const struct view *view, const char *name,
                                    bool (*matches)(const char *, const char *)) {
  symbol_list found = {0};
  for (graft_symbol i = 0; i < view->symbol_count; i++)
    if (view->symbols[i].name && matches(name, view->symbols[i].name))
      LIST_ADD(&found, i);
  return found;
}

symbol_list require_symbols(const struct view *view, const char *name) {
  symbol_list found = matching_symbols(view, name, is_same_name);
  if (!found.count)
    found = matching_symbols(view, name, is_cxx_name_of);
  if (!found.count)
    fail("no object in the link defines or uses '%s'\n"
         "  an archive's member joins the link only if something needs it, such as -u NAME",
         name);
  return found;
}

uint32_t first_edge_from(const struct view *view, graft_block block, uint64_t offset) {
  uint32_t low = 0;
  for (uint32_t high = view->blocks[block].info.edge_count; low < high;) {
    uint32_t middle = low + (high - low) / 2;
    if (view->blocks[block].edges[middle].offset < offset)
      low = middle + 1;
    else
      high = middle;
  }
  return low;
}

uint32_t first_symbol_from(const struct view *view, graft_block block, uint64_t offset) {
  uint32_t low = 0;
  for (uint32_t high = view->blocks[block].symbol_count; low < high;) {
    uint32_t middle = low + (high - low) / 2;
    if (view->symbols[view->blocks[block].symbols[middle]].offset < offset)
      low = middle + 1;
    else
      high = middle;
  }
  return low;
}

graft_symbol symbol_at(const struct view *view, struct place place) {
  if (place.block == GRAFT_NONE || place.offset > view->blocks[place.block].info.length)
    return GRAFT_NONE;
  uint32_t after = first_symbol_from(view, place.block, place.offset + 1);
  if (after == 0)
    return GRAFT_NONE;
  graft_symbol nearest = view->blocks[place.block].symbols[after - 1];
  const graft_symbol_info *symbol = &view->symbols[nearest];
  /* Labels in assembly have no length, and reach to the next one. */
  return !symbol->length || place.offset - symbol->offset < symbol->length ? nearest : GRAFT_NONE;
}

struct place place_of(const struct view *view, graft_symbol symbol, int64_t displacement) {
  const graft_symbol_info *info = &view->symbols[symbol];
  if (info->kind != GRAFT_SYMBOL_DEFINED)
    return (struct place){GRAFT_NONE, 0};
  return (struct place){info->block, info->offset + (uint64_t)displacement};
}

bool is_marked_as_data(const struct view *view, struct place place) {
  const graft_symbol *markers = view->blocks[place.block].markers.items;
  size_t low = 0; /* becomes the first marker after the place */
  for (size_t high = view->blocks[place.block].markers.count; low < high;) {
    size_t middle = low + (high - low) / 2;
    if (view->symbols[markers[middle]].offset <= place.offset)
      low = middle + 1;
    else
      high = middle;
  }
  return low && view->symbols[markers[low - 1]].flags & GRAFT_SYMBOL_STARTS_DATA;
}

bool counts_from_instruction_end(const struct view *view, uint32_t kind) {
  if (view->machine != GRAFT_MACHINE_X86_64)
    return false;
  switch (kind) {
  case GRAFT_EDGE_DELTA32:
  case GRAFT_EDGE_DELTA16:
  case GRAFT_EDGE_DELTA8:
  case GRAFT_X86_BRANCH32:
  case GRAFT_X86_GOT_DELTA32:
  case GRAFT_X86_GOT_LOAD32:
  case GRAFT_X86_SLOT_LOAD32:
  case GRAFT_X86_STUB_BRANCH32:
  case GRAFT_X86_RELAXED_LEA:
  case GRAFT_X86_RELAXED_CALL:
  case GRAFT_X86_RELAXED_JUMP:
  case GRAFT_X86_TLS_IE32:
  case GRAFT_X86_TLS_GD32:
  case GRAFT_X86_TLS_LD32:
  case GRAFT_X86_TLS_DESC32:
  case GRAFT_X86_TLV_LOAD32:
    return true;
  default:
    return false;
  }
}

struct place edge_destination(const struct view *view, graft_block block, const graft_edge *edge) {
  struct place place = place_of(view, edge->target, edge->addend);
  if (counts_from_instruction_end(view, edge->kind) && protection_of(view, block) == GRAFT_CODE)
    place.offset += edge->kind == GRAFT_EDGE_DELTA8 ? sizeof(int8_t) : sizeof(int32_t);
  return place;
}

/* adrp, add and br; or a landing pad, which is bti and b. */
static bool is_thunk(const struct view *view, const struct view_block *block) {
  if (view->machine != GRAFT_MACHINE_AARCH64 || block->symbol_count || !block->info.edge_count)
    return false;
  if (block->info.length == 8)
    return block->edges[0].kind == GRAFT_AARCH64_JUMP26;
  return block->info.length == 12 && block->edges[0].kind == GRAFT_AARCH64_ADR_PREL_PG_HI21;
}

enum proxy proxy_kind(const struct view *view, graft_block block) {
  if (block == GRAFT_NONE || view->blocks[block].info.object != GRAFT_NONE)
    return NO_PROXY;
  const char *section = view->sections[view->blocks[block].info.section].name;
  if (strcmp(section, ".got") == 0 || strcmp(section, ".igot") == 0)
    return GOT_SLOT;
  if (strcmp(section, ".plt") == 0)
    return STUB;
  return is_thunk(view, &view->blocks[block]) ? THUNK : NO_PROXY;
}

graft_symbol proxy_target(const struct view *view, struct place place) {
  enum {
    LONGEST_CHAIN = 3 /* a thunk, its stub and that one's slot */
  };
  graft_symbol target = GRAFT_NONE;
  for (int step = 0; step < LONGEST_CHAIN && proxy_kind(view, place.block); step++) {
    const struct view_block *block = &view->blocks[place.block];
    if (!block->info.edge_count || block->symbol_count)
      break;
    /* In an image, a descriptor's first edge leads to the function that it calls. */
    bool is_slot = proxy_kind(view, place.block) == GOT_SLOT;
    target = block->edges[is_slot ? block->info.edge_count - 1 : 0].target;
    place = place_of(view, target, 0);
  }
  return target;
}
