/* Walking a section's relocations, which is where reading Mach-O spends its time.
 *
 * Assemblers write the table backwards, so reading it from its end fills one block at a time, and
 * nearly every entry has one of a few forms. A fast path takes those. At anything else, damage
 * included, it stops and leaves that one entry to relocations.c, which knows every rule. */
#include "format/macho/reader.h"

/* A relocation_info as one word. */
enum {
  NUMBER_SHIFT = 32,
  NUMBER_BITS = 0xffffff,
  LAST_BYTE_SHIFT = 56,
  IS_EXTERN = MACHO_LAST_BYTE(0, 0, 0, 1),
  POINTER64 = MACHO_LAST_BYTE(MACHO_RELOC_UNSIGNED, 0, 3, 0),
};

/* Whether the relocation completes the one before it, which is a SUBTRACTOR or an ADDEND. */
static inline bool ends_pair(const struct macho_reader *reader, const struct macho_section *section,
                             uint32_t index) {
  return index > 0 && macho_type(reader, macho_relocation(section, index - 1))->traits &
                          (MACHO_SUBTRACTOR | MACHO_ADDEND);
}

/* Fills in the edge. False if the relocation is not a common one in this block. */
static inline bool decode_common(const struct macho_reader *reader,
                                 const struct macho_section *section, uint32_t index,
                                 const struct block *block, struct edge *edge) {
  uint64_t word = load64(section->relocations + index * sizeof word);
  unsigned form = word >> LAST_BYTE_SHIFT;
  uint32_t number = word >> NUMBER_SHIFT & NUMBER_BITS;
  uint64_t offset = (uint32_t)((uint32_t)word - block->input_offset);
  unsigned kind = reader->machine->common_kinds[form];
  uint64_t addend;
  if (kind) {
    if (offset + 4 > block->size)
      return false;
    addend = (uint64_t)(int32_t)load32(block->content + offset) +
             (form & IS_EXTERN ? (uint64_t)-4 : section->address + (uint32_t)word);
  } else {
    if ((form & ~IS_EXTERN) != POINTER64 || offset + 8 > block->size ||
        ends_pair(reader, section, index))
      return false;
    kind = GRAFT_EDGE_POINTER64;
    addend = load64(block->content + offset);
  }

  graft_symbol target;
  if (form & IS_EXTERN) {
    target = number < reader->nlist_count ? reader->symbols[number] : GRAFT_NONE;
  } else {
    const struct macho_section *home = macho_section(reader, number);
    if (!home || home->piece_count != 1)
      return false;
    target = home->pieces[0].anchor;
    addend -= home->address;
  }
  *edge = (struct edge){(uint32_t)offset, kind, target & MAX_SYMBOLS, (int64_t)addend};
  return target != GRAFT_NONE;
}

/* The fast path. Reads down from relocation *left - 1 for as long as decode_common succeeds. */
static inline bool read_common_run(const struct macho_reader *reader,
                                   const struct macho_section *section, struct block *block,
                                   uint32_t *left) {
  graft_graph *graph = reader->graph;
  if (!builder_edges_are_last(graph, block))
    return true;
  uint32_t index = *left;
  struct edge *restrict edge = builder_edge_room(graph, index);
  if (!edge)
    return false;
  while (index > 0 && decode_common(reader, section, index - 1, block, edge))
    index--, edge++;
  builder_commit_edges(graph, block, *left - index);
  *left = index;
  return true;
}

bool macho_read_relocations(struct macho_reader *reader, struct macho_section *section) {
  uint32_t piece = 0; /* never goes back, so a table in another order costs no extra searching */
  for (uint32_t left = section->relocation_count; left > 0;) {
    if (GRAFT_FAST_PATHS) {
      uint32_t before = left;
      while (macho_relocation(section, left - 1).r_address >= section->pieces[piece + 1].start)
        piece++;
      struct block *block = &reader->graph->blocks.items[section->first_block + piece];
      if (!read_common_run(reader, section, block, &left))
        return false;
      if (left != before)
        continue;
      section->last_piece = piece;
    }
    left -= ends_pair(reader, section, left - 1) ? 2 : 1;
    if (!macho_read_relocation(reader, section, left))
      return false;
  }
  return true;
}
