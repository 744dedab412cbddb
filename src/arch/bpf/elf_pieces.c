/* Splitting a BPF object's code into functions, and its .jumptables into tables. */
#include "arch/bpf/elf.h"

#include "base/sort.h"

static bool add_piece(struct bpf_reader *reader, uint32_t section, uint64_t offset, uint64_t size,
                      const char *name) {
  struct bytes bytes = reader->sections[section].bytes;
  struct piece piece = {section, offset, min_u64(size, bytes.size), .symbol = GRAFT_NONE,
                        .name = name};
  return offset >= bytes.size || VECTOR_PUSH(reader->graph->arena, &reader->pieces, piece);
}

/* Assembly may fall through from one function into the next. Then the two stay one block. */
static bool can_split_code(const struct bpf_section *section, uint64_t offset) {
  if (offset == 0 || offset % INSTRUCTION_BYTES || offset >= section->bytes.size)
    return false;
  return !falls_through(instruction_at(section->bytes.data + offset - INSTRUCTION_BYTES));
}

static bool split_at_symbol(struct bpf_reader *reader, uint32_t index) {
  const struct elf_reader *elf = reader->elf;
  Elf64_Sym symbol = elf_symbol(elf, index);
  uint32_t home = elf_symbol_section(elf, index, &symbol);
  if (home >= elf->section_count || ELF64_ST_TYPE(symbol.st_info) == STT_SECTION)
    return true;
  const struct bpf_section *section = &reader->sections[home];
  if (section->is_tables)
    return add_piece(reader, home, symbol.st_value, symbol.st_size,
                     elf_string(elf->symbol_names, symbol.st_name));
  if (!section->is_code || ELF64_ST_TYPE(symbol.st_info) != STT_FUNC)
    return true;
  /* libbpf's linker keeps the code of an overridden weak function, with no symbol at its start. */
  uint64_t end = symbol.st_value + symbol.st_size;
  if (reader->symbol_indices && can_split_code(section, end) &&
      !add_piece(reader, home, end, 0, NULL))
    return false;
  return !can_split_code(section, symbol.st_value) ||
         add_piece(reader, home, symbol.st_value, 0, NULL);
}

static bool collect_pieces(struct bpf_reader *reader, const struct bpf_relocations *relocations) {
  for (uint32_t i = 1; i < reader->elf->section_count; i++)
    if ((reader->sections[i].is_code || reader->sections[i].is_tables) &&
        !add_piece(reader, i, 0, 0, NULL))
      return false;
  for (uint32_t i = 1; i < reader->elf->symbol_count; i++)
    if (!split_at_symbol(reader, i))
      return false;
  /* A table need not have a symbol. */
  VECTOR_FOR_EACH (relocation, &relocations->all)
    if (reader->sections[relocation->target_section].is_tables &&
        !add_piece(reader, relocation->target_section, relocation->target_offset, 0, NULL))
      return false;
  return true;
}

/* Among the pieces that start at one place, one with a size or a name comes first. */
static inline int compare_pieces(const void *left, const void *right) {
  const struct piece *a = left, *b = right;
  if (a->section != b->section)
    return a->section < b->section ? -1 : 1;
  if (a->offset != b->offset)
    return a->offset < b->offset ? -1 : 1;
  if (a->size != b->size)
    return a->size > b->size ? -1 : 1;
  return !a->name - !b->name;
}

/* Drops repeated pieces, and those that start inside a table of known size. */
static void sort_pieces(struct bpf_reader *reader) {
  struct piece *pieces = reader->pieces.items;
  if (!reader->pieces.count)
    return;
  sort_items(pieces, reader->pieces.count, sizeof *pieces, compare_pieces);
  struct piece *last = pieces;
  VECTOR_FOR_EACH (piece, &reader->pieces)
    if (piece->section != last->section || piece->offset - last->offset >= max_u64(last->size, 1))
      *++last = *piece;
  reader->pieces.count = last + 1 - pieces;
}

/* .jumptables is not marked as loaded, so the ELF reader has left it out. */
static graft_block add_table_block(const struct bpf_reader *reader, uint32_t section) {
  graft_graph *graph = reader->graph;
  graft_section home = graph_section(graph, BPF_TABLES_SECTION, GRAFT_CONSTANTS);
  graft_block block = home == GRAFT_NONE ? GRAFT_NONE : graph_add_block(graph, home, NULL, 0, 3);
  if (block != GRAFT_NONE) {
    graph->blocks.items[block].object = reader->elf->object;
    graph->blocks.items[block].input_section = section;
  }
  return block;
}

static bool make_block(struct bpf_reader *reader, struct piece *piece) {
  graft_graph *graph = reader->graph;
  struct bpf_section *section = &reader->sections[piece->section];
  if (section->piece_count++ == 0) {
    section->pieces = section->last_found = piece;
    piece->block = reader->elf->blocks[piece->section];
    if (piece->block == ELF_NO_BLOCK)
      piece->block = add_table_block(reader, piece->section);
  } else {
    piece->block = graph->blocks.count;
    if (!VECTOR_PUSH(graph->arena, &graph->blocks, graph->blocks.items[piece[-1].block]))
      return false;
  }
  if (piece->block == GRAFT_NONE)
    return false;
  struct block *block = &graph->blocks.items[piece->block];
  block->content = section->bytes.data + piece->offset;
  block->size = piece->size;
  block->input_offset = piece->offset;
  return true;
}

bool bpf_split_sections(struct bpf_reader *reader, const struct bpf_relocations *relocations) {
  if (!VECTOR_RESERVE(reader->graph->arena, &reader->pieces, reader->elf->symbol_count) ||
      !collect_pieces(reader, relocations))
    return false;
  sort_pieces(reader);
  if (!VECTOR_RESERVE(reader->graph->arena, &reader->graph->blocks, reader->pieces.count))
    return false;
  VECTOR_FOR_EACH (piece, &reader->pieces) {
    bool is_last = piece + 1 == piece_end || piece[1].section != piece->section;
    uint32_t room =
        (is_last ? reader->sections[piece->section].bytes.size : piece[1].offset) - piece->offset;
    piece->size = piece->size ? min_u64(piece->size, room) : room;
    if (!make_block(reader, piece))
      return false;
  }
  return true;
}

struct piece *bpf_piece_at(const struct bpf_reader *reader, uint32_t section, uint64_t offset) {
  struct bpf_section *home = &reader->sections[section];
  /* Symbols, relocations and calls mostly go through a section in order. */
  struct piece *piece = home->last_found;
  if (offset - piece->offset < piece->size)
    return piece;
  if (++piece < home->pieces + home->piece_count && offset - piece->offset < piece->size)
    return home->last_found = piece;
  piece = home->pieces;
  for (size_t count = home->piece_count; count > 1; count -= count / 2) {
    struct piece *middle = piece + count / 2;
    piece = middle->offset <= (int64_t)offset ? middle : piece;
  }
  return home->last_found = piece;
}

void bpf_place_symbols(struct bpf_reader *reader) {
  const struct elf_reader *elf = reader->elf;
  for (uint32_t i = 1; i < elf->symbol_count; i++) {
    Elf64_Sym raw = elf_symbol(elf, i);
    uint32_t home = elf_symbol_section(elf, i, &raw);
    if (home >= elf->section_count || !reader->sections[home].pieces ||
        elf->symbols[i] == GRAFT_NONE)
      continue;
    struct symbol *symbol = &reader->graph->symbols.items[elf->symbols[i]];
    if (symbol->kind != GRAFT_SYMBOL_DEFINED || symbol->place != elf->blocks[home])
      continue;
    struct piece *piece = bpf_piece_at(reader, home, symbol->value);
    symbol->place = piece->block;
    symbol->value -= piece->offset;
    if (i < elf->first_global && symbol->value == 0 && (symbol->flags & GRAFT_SYMBOL_FUNCTION))
      piece->symbol = elf->symbols[i];
  }
}

bool bpf_add_edge_to(struct bpf_reader *reader, graft_block block, uint32_t offset, uint32_t kind,
                     struct piece *target, uint64_t target_offset) {
  if (target->symbol == GRAFT_NONE)
    target->symbol = graph_add_local(reader->graph, (struct symbol){
                                                        .name = target->name,
                                                        .size = target->size,
                                                        .place = target->block,
                                                        .kind = GRAFT_SYMBOL_DEFINED,
                                                    });
  int64_t addend = (int64_t)(target_offset - target->offset);
  return target->symbol != GRAFT_NONE &&
         graph_add_edge(reader->graph, block, (struct edge){offset, kind, target->symbol, addend});
}
