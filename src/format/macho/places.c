/* From addresses in a Mach-O object to blocks and symbols in the graph. */
#include "base/radix_sort.h"
#include "format/macho/reader.h"

bool macho_add_blocks(struct macho_reader *reader, struct macho_section *section) {
  graft_graph *graph = reader->graph;
  section->first_block = graph->blocks.count;
  struct block *block = builder_add_blocks(graph, section->piece_count);
  if (!block)
    return false;
  const struct block whole = {
      .content = section->content,
      .input_name = section->name,
      .size = section->size,
      .section = section->output,
      .object = reader->object,
      .owner = GRAFT_NONE,
      .input_section = (uint32_t)(section - reader->sections) + 1,
      .alignment_log2 = section->alignment_log2,
      .flags = section->block_flags | (section->piece_count > 1 ? BLOCK_KEEPS_PHASE : 0),
  };
  const struct macho_piece *end = section->pieces + section->piece_count;
  for (const struct macho_piece *piece = section->pieces; piece < end; piece++, block++) {
    graph_prefetch_ahead(graph, block);
    *block = whole;
    block->content = whole.content ? whole.content + piece->start : NULL;
    block->size = min_u64(piece[1].start, whole.size) - piece->start;
    block->input_offset = (uint32_t)piece->start;
  }
  return true;
}

uint32_t macho_search_pieces(const struct macho_section *section, uint64_t offset) {
  uint32_t first = 0;
  for (uint32_t count = section->piece_count; count > 1;) {
    uint32_t half = count / 2;
    first += section->pieces[first + half].start <= offset ? half : 0;
    count -= half;
  }
  return first;
}

struct macho_section *macho_section_at(const struct macho_reader *reader, uint64_t address) {
  for (uint32_t i = 0; i < reader->section_count; i++) {
    struct macho_section *section = &reader->sections[i];
    if (address - section->address < section->size && section->role == MACHO_LINKED &&
        section->content)
      return section;
  }
  return NULL;
}

static bool keep_alive(graft_graph *graph, graft_block from, graft_block to) {
  graft_symbol target = graph_add_anonymous(graph, to, 0);
  return target != GRAFT_NONE &&
         graph_add_edge(graph, from, (struct edge){0, GRAFT_EDGE_KEEP_ALIVE, target, 0});
}

bool macho_join_functions(struct macho_reader *reader) {
  graft_graph *graph = reader->graph;
  if (!radix_sort(graph->arena, reader->split_functions.items, reader->split_functions.count, 32))
    return false;
  graft_block block = 0; /* never goes back, though records may overlap */
  VECTOR_FOR_EACH (function, &reader->split_functions)
    for (block = (graft_block)max_u64(block, *function >> 32); block < (uint32_t)*function; block++)
      if (!keep_alive(graph, block, block + 1) || !keep_alive(graph, block + 1, block))
        return false;
  return true;
}

static bool add_marker(struct macho_reader *reader, struct macho_section *section, uint64_t offset,
                       uint16_t flags) {
  uint32_t piece = macho_search_pieces(section, offset);
  struct symbol marker = {.kind = GRAFT_SYMBOL_DEFINED,
                          .place = section->first_block + piece,
                          .value = offset - section->pieces[piece].start,
                          .flags = flags};
  return graph_add_local(reader->graph, marker) != GRAFT_NONE;
}

bool macho_mark_data_in_code(struct macho_reader *reader) {
  struct data_in_code_entry entry;
  for (size_t at = 0; bytes_read(reader->data_in_code, at, &entry, sizeof entry);
       at += sizeof entry) {
    struct macho_section *section = macho_section_at(reader, entry.offset);
    if (!section) /* it is empty, and at a section's end */
      continue;
    uint64_t start = entry.offset - section->address;
    uint64_t end = min_u64(start + entry.length, section->size);
    if (!add_marker(reader, section, start, GRAFT_SYMBOL_STARTS_DATA) ||
        !add_marker(reader, section, end, GRAFT_SYMBOL_STARTS_CODE))
      return false;
  }
  return true;
}
