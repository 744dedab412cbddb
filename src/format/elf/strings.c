/* Gives equal string literals in different objects one address, as ld does.
 *
 * A section with SHF_MERGE and SHF_STRINGS is a row of literals. Code refers to a place in one by a
 * label, to which it may add anything, or by the section's symbol with the place's offset as the
 * addend. Both kinds move to the same place in the first copy of that literal. The other copies
 * stay where they are: the aim is what programs can observe, not to save their bytes. */
#include "format/elf/elf.h"
#include "format/format.h"

enum {
  LONGEST_MERGED = 4096 /* bytes, so that each reference takes bounded time */
};

struct merger {
  graft_graph *graph;
  uint8_t *character_sizes; /* of each block; zero if it is not to be merged */
  struct name_table literals;
};

static bool takes_part(const struct object *object) {
  return object->format == FORMAT_ELF && object->pulled_for == GRAFT_NONE;
}

/* The reader has checked that the header is there. */
static uint8_t character_size(const struct object *object, const struct block *block) {
  if (block->section != SECTION_RODATA || !block->content || block->edge_count)
    return 0;
  struct elf_reader reader = {.section_headers =
                                  object->bytes.data +
                                  load64(object->bytes.data + offsetof(Elf64_Ehdr, e_shoff))};
  Elf64_Shdr header = elf_section(&reader, block->input_section);
  bool has_literals = (header.sh_flags & SHF_MERGE) && (header.sh_flags & SHF_STRINGS);
  return has_literals && header.sh_entsize <= sizeof(uint32_t) ? (uint8_t)header.sh_entsize : 0;
}

static bool is_terminator(const uint8_t *character, size_t size) {
  return !character[0] && (size == 1 || !memcmp(character, "\0\0\0", size));
}

/* The literal that `offset` is in, with its terminator. Empty if it cannot be merged. */
static struct bytes literal_around(const struct block *block, uint64_t offset, size_t unit) {
  const struct bytes none = {0};
  if (offset >= block->size)
    return none;
  uint64_t start = offset - offset % unit;
  while (start && offset - start < LONGEST_MERGED &&
         !is_terminator(block->content + start - unit, unit))
    start -= unit;
  if (offset - start >= LONGEST_MERGED || start % ((uint64_t)1 << block->alignment_log2))
    return none;
  size_t room = min_u64(block->size - start, LONGEST_MERGED);
  for (size_t size = unit; size <= room; size += unit)
    if (is_terminator(block->content + start + size - unit, unit))
      return (struct bytes){block->content + start, size};
  return none;
}

/* A place in the first copy of a literal. */
struct merged_place {
  graft_symbol literal; /* at that copy's start; GRAFT_NONE if the literal is not merged */
  uint64_t offset;
};

static bool find_first_copy(struct merger *merger, graft_block index, uint64_t offset,
                            struct merged_place *place) {
  graft_graph *graph = merger->graph;
  const struct block *block = &graph->blocks.items[index];
  struct bytes bytes = literal_around(block, offset, merger->character_sizes[index]);
  place->literal = GRAFT_NONE;
  if (!bytes.size)
    return true;
  uint64_t start = (uint64_t)(bytes.data - block->content);
  struct name literal = name_sized((const char *)bytes.data, bytes.size);
  literal.hash += block->alignment_log2; /* only equal alignments merge */
  uint32_t entered = names_enter(&merger->literals, graph->arena, literal);
  if (entered == GRAFT_NONE)
    return false;
  graft_symbol *symbol = &merger->literals.entries.items[entered].symbol;
  if (*symbol == GRAFT_NONE)
    *symbol = graph_add_anonymous(graph, index, start);
  *place = (struct merged_place){*symbol, offset - start};
  return *symbol != GRAFT_NONE;
}

static bool is_among_literals(const struct merger *merger, const struct symbol *symbol) {
  return symbol->kind == GRAFT_SYMBOL_DEFINED && merger->character_sizes[symbol->place];
}

static bool move_symbols(struct merger *merger) {
  graft_graph *graph = merger->graph;
  for (graft_symbol i = 0, count = graph->symbols.count; i < count; i++) {
    struct symbol symbol = graph->symbols.items[i];
    struct merged_place first;
    if (!symbol.name || !is_among_literals(merger, &symbol))
      continue;
    if (!find_first_copy(merger, symbol.place, symbol.value, &first))
      return false;
    if (first.literal != GRAFT_NONE) {
      graph->symbols.items[i].place = graph->symbols.items[first.literal].place;
      graph->symbols.items[i].value = graph->symbols.items[first.literal].value + first.offset;
    }
  }
  return true;
}

static bool retarget_edges(struct merger *merger, const struct block *block) {
  graft_graph *graph = merger->graph;
  for (uint32_t i = 0; i < block->edge_count; i++) {
    struct edge *edge = &block_edges(graph, block)[i];
    const struct symbol *target = &graph->symbols.items[edge->target];
    struct merged_place first;
    if (target->name || !is_among_literals(merger, target))
      continue;
    if (!find_first_copy(merger, target->place, target->value + (uint64_t)edge->addend, &first))
      return false;
    if (first.literal != GRAFT_NONE)
      *edge = (struct edge){edge->offset, edge->kind, first.literal, (int64_t)first.offset};
  }
  return true;
}

bool format_merge_strings(graft_graph *graph) {
  uint32_t object_count = 0;
  VECTOR_FOR_EACH (object, &graph->objects)
    object_count += takes_part(object);
  if (object_count < 2)
    return true;
  struct merger merger = {.graph = graph};
  merger.character_sizes = arena_array(graph->arena, graph->blocks.count + 1, 1, 0);
  if (!merger.character_sizes)
    return false;
  VECTOR_FOR_EACH (object, &graph->objects)
    for (uint32_t i = 0; takes_part(object) && i < object->block_count; i++)
      merger.character_sizes[object->first_block + i] =
          character_size(object, &graph->blocks.items[object->first_block + i]);
  if (!move_symbols(&merger))
    return false;
  VECTOR_FOR_EACH (object, &graph->objects)
    for (uint32_t i = 0; takes_part(object) && i < object->block_count; i++)
      if (!retarget_edges(&merger, &graph->blocks.items[object->first_block + i]))
        return false;
  return true;
}
