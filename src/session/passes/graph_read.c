/* The calls of <graft/graph.h> that only look. */
#include "base/options.h"
#include "graph/arch.h"

static bool has_addresses(const graft_graph *graph) {
  return graph->stage >= GRAFT_POST_ALLOCATION;
}

const char *graft_edge_kind_name(const graft_graph *graph, uint32_t kind) {
  const struct edge_kind *known = arch_edge_kind(arch_of(graph), kind);
  return known ? known->name : NULL;
}

graft_machine graft_graph_machine(const graft_graph *graph) {
  return arch_of(graph)->machine;
}

uint32_t graft_graph_object_count(const graft_graph *graph) {
  return graph->objects.count;
}

uint32_t graft_graph_section_count(const graft_graph *graph) {
  return graph->sections.count;
}

uint32_t graft_graph_block_count(const graft_graph *graph) {
  return graph->blocks.count;
}

uint32_t graft_graph_symbol_count(const graft_graph *graph) {
  return graph->symbols.count;
}

bool graft_graph_get_object(const graft_graph *graph, graft_object index, graft_object_info *info) {
  if (index >= graph->objects.count)
    return false;
  const struct object *object = &graph->objects.items[index];
  graft_object_info ours = {0, object->name, object->pulled_for, object->pulled_by};
  options_write(info, &ours, sizeof ours);
  return true;
}

bool graft_graph_get_section(const graft_graph *graph, graft_section index,
                             graft_section_info *info) {
  if (index >= graph->sections.count)
    return false;
  const struct section *section = &graph->sections.items[index];
  graft_section_info ours = {0, section->name, section->address, section->size,
                             section->protection};
  options_write(info, &ours, sizeof ours);
  return true;
}

bool graft_graph_get_block(const graft_graph *graph, graft_block index, graft_block_info *info) {
  if (index >= graph->blocks.count)
    return false;
  const struct block *block = &graph->blocks.items[index];
  bool is_live = !(block->flags & BLOCK_DEAD);
  graft_block_info ours = {
      .input_section = block->input_name,
      .input_offset = block->input_offset,
      .content = block->content,
      .length = block->size,
      .alignment = (uint64_t)1 << block->alignment_log2,
      .address = is_live ? block->address : 0,
      .flags = (is_live ? GRAFT_BLOCK_LIVE : 0) |
               (block->flags & BLOCK_RETAINED ? GRAFT_BLOCK_RETAINED : 0),
      .section = block->section,
      .object = block->object,
      .owner = block->owner,
      .edge_count = block->edge_count,
  };
  options_write(info, &ours, sizeof ours);
  return true;
}

static void describe_place(const graft_graph *graph, const struct symbol *symbol,
                           graft_symbol_info *info) {
  if (symbol->kind == GRAFT_SYMBOL_DEFINED) {
    const struct block *block = &graph->blocks.items[symbol->place];
    info->offset = symbol->value;
    info->block = symbol->place;
    info->section = block->section;
    info->object = block->object;
    if (block->flags & BLOCK_DEAD)
      info->address = 0;
  } else if (symbol->kind == GRAFT_SYMBOL_BOUNDARY) {
    info->section = symbol->place;
  } else {
    info->address = symbol->value;
  }
  if (info->object == GRAFT_NONE && (symbol->flags & GRAFT_SYMBOL_GLOBAL)) {
    uint32_t name = names_find(&graph->names, name_of(symbol->name));
    if (name != GRAFT_NONE)
      info->object = graph->names.entries.items[name].object;
  }
}

bool graft_graph_get_symbol(const graft_graph *graph, graft_symbol index, graft_symbol_info *info) {
  if (index >= graph->symbols.count)
    return false;
  const struct symbol *symbol = &graph->symbols.items[index];
  graft_symbol_info ours = {
      .name = symbol->name,
      .length = symbol->size,
      .address = has_addresses(graph) ? graph->addresses[index] : 0,
      .flags = symbol->flags & SYMBOL_PUBLIC_FLAGS,
      .kind = symbol->kind,
      .block = GRAFT_NONE,
      .section = GRAFT_NONE,
      .object = GRAFT_NONE,
  };
  describe_place(graph, symbol, &ours);
  options_write(info, &ours, sizeof ours);
  return true;
}

bool graft_graph_get_edge(const graft_graph *graph, graft_block block, uint32_t index,
                          graft_edge *edge) {
  if (block >= graph->blocks.count || index >= graph->blocks.items[block].edge_count)
    return false;
  const struct edge *ours = edge_at(graph, (struct edge_ref){block, index});
  *edge = (graft_edge){ours->kind, ours->target, ours->offset, ours->addend};
  return true;
}

graft_symbol graft_graph_find_symbol(const graft_graph *graph, const char *name) {
  return name ? graph_find_global(graph, name) : GRAFT_NONE;
}
