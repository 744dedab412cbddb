/* Walking a section's relocations, which is where reading Mach-O spends its time.
 *
 * Assemblers write the table backwards, so reading it from its end fills one block at a time, and
 * nearly every entry has one of a few forms. A tight loop takes those. At anything else, damage
 * included, it stops and leaves that one entry to macho_relocations.c, which knows every rule. */
#include "format/macho/reader.h"

/* A relocation_info as one word. Its last byte is its form. */
enum {
  NUMBER_SHIFT = 32,
  NUMBER_BITS = 0xffffff,
  FORM_SHIFT = 56,
  FORM_EXTERN = 1 << 3,
};

#define FORM(type, pcrel, length) ((type) << 4 | (length) << 1 | (pcrel))
#define POINTER_FORM FORM(X86_64_RELOC_UNSIGNED, 0, 3)

/* The edge kind of each common form with a 32-bit PC-relative field, or zero. */
static const uint8_t relative_kinds[256] = {
    [FORM(X86_64_RELOC_SIGNED, 1, 2)] = GRAFT_EDGE_DELTA32,
    [FORM(X86_64_RELOC_SIGNED, 1, 2) | FORM_EXTERN] = GRAFT_EDGE_DELTA32,
    [FORM(X86_64_RELOC_BRANCH, 1, 2) | FORM_EXTERN] = GRAFT_X86_BRANCH32,
    [FORM(X86_64_RELOC_GOT_LOAD, 1, 2) | FORM_EXTERN] = GRAFT_X86_GOT_LOAD32,
};

static bool ends_pair(const struct macho_section *section, uint32_t index) {
  return index > 0 && macho_relocation(section, index - 1).r_type == X86_64_RELOC_SUBTRACTOR &&
         macho_relocation(section, index).r_type == X86_64_RELOC_UNSIGNED;
}

/* Fills in the edge's kind, target and addend. False if the relocation is not common. */
static inline bool decode(const struct macho_reader *reader, const struct macho_section *section,
                          uint32_t index, uint64_t word, const struct block *block,
                          struct edge *edge) {
  unsigned form = word >> FORM_SHIFT;
  uint32_t number = word >> NUMBER_SHIFT & NUMBER_BITS;
  uint64_t offset = (uint32_t)((uint32_t)word - block->input_offset);
  unsigned kind = relative_kinds[form];
  uint64_t addend;
  if (kind) {
    if (offset + 4 > block->size)
      return false;
    addend = (uint64_t)(int32_t)load32(block->content + offset) +
             (form & FORM_EXTERN ? (uint64_t)-4 : section->address + (uint32_t)word);
  } else {
    if ((form & ~FORM_EXTERN) != POINTER_FORM || offset + 8 > block->size ||
        ends_pair(section, index))
      return false;
    kind = GRAFT_EDGE_POINTER64;
    addend = load64(block->content + offset);
  }

  graft_symbol target;
  if (form & FORM_EXTERN) {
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

/* Reads down from relocation `left` - 1 while they are common and in this block, whose edges are
 * the last so far. Returns how many are left. */
__attribute__((always_inline)) static inline uint32_t
read_common_run(const struct macho_reader *reader, const struct macho_section *section,
                struct block *block, uint32_t left) {
  graft_graph *graph = reader->graph;
  struct edge *restrict first = graph->edges.items + graph->edges.count;
  struct edge *edge = first;
  while (left > 0 &&
         decode(reader, section, left - 1,
                load64(section->relocations + (left - 1) * sizeof(uint64_t)), block, edge))
    left--, edge++;
  block->first_edge = graph->edges.count - block->edge_count;
  block->edge_count += (uint32_t)(edge - first);
  graph->edges.count += (uint32_t)(edge - first);
  return left;
}

bool macho_read_relocations(struct macho_reader *reader, struct macho_section *section) {
  graft_graph *graph = reader->graph;
  const struct macho_piece *pieces = section->pieces;
  uint32_t piece = 0; /* only moves on, so a table in any other order costs no more searching */
  for (uint32_t left = section->relocation_count, before; left > 0;) {
    for (uint32_t address = macho_relocation(section, left - 1).r_address;
         address >= pieces[piece + 1].start;)
      piece++;
    struct block *block = &graph->blocks.items[section->first_block + piece];
    if (!VECTOR_RESERVE(graph->arena, &graph->edges, left))
      return false;
    before = left;
    if (macho_edges_are_last(graph, block))
      left = read_common_run(reader, section, block, left);
    if (left != before)
      continue;

    left -= ends_pair(section, left - 1) ? 2 : 1;
    struct relocation_info info = macho_relocation(section, left);
    section->last_piece = piece;
    if (!(info.r_type == X86_64_RELOC_SUBTRACTOR ? macho_read_pair(reader, section, left)
                                                 : macho_read_relocation(reader, section, info)))
      return false;
  }
  return true;
}
