/* Gives equal string literals in different objects one address, as ld does.
 *
 * A section with SHF_MERGE and SHF_STRINGS is a row of literals. Code refers to one by a symbol at
 * its start, to which it may add anything, or by the section's symbol with the literal's offset as
 * the addend. Both kinds are turned to the first copy that is met. The other copies stay where they
 * are: the aim is what programs can observe, not to save their bytes. */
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

/* With its terminator. Zero unless a literal that can be merged starts at the offset. */
static size_t literal_size(const struct block *block, uint64_t offset, size_t unit) {
  if (offset >= block->size || offset % unit || offset % ((uint64_t)1 << block->alignment_log2) ||
      (offset && !is_terminator(block->content + offset - unit, unit)))
    return 0;
  size_t room = min_u64(block->size - offset, LONGEST_MERGED);
  for (size_t size = unit; size <= room; size += unit)
    if (is_terminator(block->content + offset + size - unit, unit))
      return size;
  return 0;
}

/* Sets *first to a symbol at the first copy of the literal at that place, or to GRAFT_NONE. */
static bool find_first_copy(struct merger *merger, graft_block index, uint64_t offset,
                            graft_symbol *first) {
  graft_graph *graph = merger->graph;
  const struct block *block = &graph->blocks.items[index];
  size_t size = literal_size(block, offset, merger->character_sizes[index]);
  *first = GRAFT_NONE;
  if (!size)
    return true;
  struct name literal = name_sized((const char *)block->content + offset, size);
  literal.hash += block->alignment_log2; /* only equal alignments merge */
  uint32_t entered = names_enter(&merger->literals, graph->arena, literal);
  if (entered == GRAFT_NONE)
    return false;
  graft_symbol *symbol = &merger->literals.entries.items[entered].symbol;
  if (*symbol == GRAFT_NONE)
    *symbol = graph_add_anonymous(graph, index, offset);
  *first = *symbol;
  return *first != GRAFT_NONE;
}

static bool is_among_literals(const struct merger *merger, const struct symbol *symbol) {
  return symbol->kind == GRAFT_SYMBOL_DEFINED && merger->character_sizes[symbol->place];
}

static bool move_symbols(struct merger *merger) {
  graft_graph *graph = merger->graph;
  for (graft_symbol i = 0, count = graph->symbols.count; i < count; i++) {
    struct symbol symbol = graph->symbols.items[i];
    graft_symbol first;
    if (!symbol.name || !is_among_literals(merger, &symbol))
      continue;
    if (!find_first_copy(merger, symbol.place, symbol.value, &first))
      return false;
    if (first != GRAFT_NONE) {
      graph->symbols.items[i].place = graph->symbols.items[first].place;
      graph->symbols.items[i].value = graph->symbols.items[first].value;
    }
  }
  return true;
}

static bool retarget_edges(struct merger *merger, const struct block *block) {
  graft_graph *graph = merger->graph;
  for (uint32_t i = 0; i < block->edge_count; i++) {
    struct edge *edge = &block_edges(graph, block)[i];
    const struct symbol *target = &graph->symbols.items[edge->target];
    graft_symbol first;
    if (target->name || !is_among_literals(merger, target))
      continue;
    if (!find_first_copy(merger, target->place, target->value + (uint64_t)edge->addend, &first))
      return false;
    if (first != GRAFT_NONE)
      *edge = (struct edge){edge->offset, edge->kind, first, 0};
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
