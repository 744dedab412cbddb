/* ELF relocations to edges, for any processor whose relocations carry their addends. Its table
 * (machine.h) says what each type becomes. */
#include "format/elf/elf.h"

#include "graph/builder.h"
#include "graph/describe.h"

#include <inttypes.h>

/* Fails the link, and returns NULL, if the processor does not have the type or refuses it. */
static const struct elf_special_type *find_special_type(struct elf_reader *reader,
                                                        graft_block block, const Elf64_Rela *rela) {
  static const struct elf_special_type none = {.kind = GRAFT_EDGE_KEEP_ALIVE};
  const struct elf_machine *machine = reader->machine;
  uint32_t type = ELF64_R_TYPE(rela->r_info);
  if (type == none.type)
    return &none;
  for (uint32_t i = 0; i < machine->special_type_count; i++) {
    const struct elf_special_type *special = &machine->special_types[i];
    if (special->type != type)
      continue;
    if (!special->refusal)
      return special;
    graph_fail_at(reader->graph, GRAFT_ERROR_UNSUPPORTED, block, rela->r_offset, "%s",
                  special->refusal);
    return NULL;
  }
  graph_fail_at(reader->graph, GRAFT_ERROR_UNSUPPORTED, block, rela->r_offset,
                "unknown relocation type %u", type);
  error_hint(&reader->graph->error, "the %s psABI has no such type for relocatable objects",
             machine->arch->name);
  return NULL;
}

__attribute__((noinline)) bool elf_convert_record(struct elf_reader *reader, graft_block block,
                                                  const uint8_t *record, struct edge *edge) {
  graft_graph *graph = reader->graph;
  const struct elf_machine *machine = reader->machine;
  Elf64_Rela rela;
  memcpy(&rela, record, sizeof rela);
  uint32_t type = ELF64_R_TYPE(rela.r_info);
  uint32_t index = ELF64_R_SYM(rela.r_info);
  uint32_t kind = type < machine->type_count ? machine->kind_of_type[type] : 0;
  bool is_to_got = false;
  if (!kind) {
    const struct elf_special_type *special = find_special_type(reader, block, &rela);
    if (!special)
      return false;
    kind = special->kind;
    is_to_got = special->is_to_got;
  }
  if ((index && index >= reader->symbol_count) ||
      !edge_fits(&machine->arch->edge_kinds[kind], rela.r_offset, graph->blocks.items[block].size))
    return elf_malformed(reader,
                         "the relocation at %s+0x%" PRIx64 " is outside its section, or "
                         "its symbol (%u) does not exist",
                         graph->blocks.items[block].input_name, rela.r_offset, index);
  if (machine->arch->edge_kinds[kind].traits & EDGE_STATIC_TLS)
    graph->objects.items[reader->object].lacks_static_tls = false;

  graft_symbol target = reader->symbols[index];
  if (is_to_got)
    target =
        graph_add_global(graph, (struct symbol){.name = "_GLOBAL_OFFSET_TABLE_"}, reader->object);
  else if (target == GRAFT_NONE)
    target = elf_missing_symbol(reader, index, block);
  *edge = (struct edge){(uint32_t)rela.r_offset, kind, target, rela.r_addend};
  return target != GRAFT_NONE;
}

static inline bool convert_section(struct elf_reader *reader, graft_block index,
                                   const uint8_t *records, size_t first) {
  const struct block *block = &reader->graph->blocks.items[index];
  struct elf_rela_batch rest = {records + first * sizeof(Elf64_Rela),
                                block_edges(reader->graph, block) + first,
                                block->edge_count - first,
                                block->size,
                                reader->symbols,
                                reader->symbol_count,
                                reader->graph->prefetch_distance};
  graph_prefetch_ahead(reader->graph, rest.edges);
  while (rest.count) {
    size_t done = GRAFT_FAST_PATHS ? reader->machine->convert_plain_rela(&rest) : 0;
    if (LIKELY(done == rest.count))
      break;
    if (!elf_convert_record(reader, index, rest.records + done * sizeof(Elf64_Rela),
                            rest.edges + done))
      return false;
    rest.records += (done + 1) * sizeof(Elf64_Rela);
    rest.edges += done + 1;
    rest.count -= done + 1;
  }
  return true;
}

bool elf_convert_rela(struct elf_reader *reader, graft_block block, const uint8_t *records,
                      size_t done) {
  return convert_section(reader, block, records, done);
}

/* The reader itself goes on to rewrite the edges of unwind records and of .ctors. */
static bool may_defer(const struct elf_reader *reader, const struct block *block) {
  return block->section != SECTION_EH_FRAME && !reader->reversed_tables.count &&
         !reader->has_unwind_section_symbol;
}

/* Finding the raw relocations takes a look at each of the object's symbols, so it pays only for a
 * block with more records than the object has symbols. */
static bool may_stay_raw(const struct elf_reader *reader, const struct block *block, size_t count) {
  return UNLIKELY(block->size >= MUCH_CODE) && block->section == SECTION_TEXT &&
         count > reader->symbol_count && reader->machine->call_type &&
         reader->graph->allows_shortcuts;
}

static bool read_rela(struct elf_reader *reader, struct bytes records, graft_block index) {
  graft_graph *graph = reader->graph;
  size_t count = records.size / sizeof(Elf64_Rela);
  if (GRAFT_FAST_PATHS && may_stay_raw(reader, &graph->blocks.items[index], count)) {
    enum raw_reading result = elf_read_raw_relocations(reader, index, records);
    if (result != RAW_DECLINED)
      return result == RAW_READ;
  }
  if (!builder_edge_room(graph, count))
    return false;
  struct block *block = &graph->blocks.items[index];
  builder_commit_edges(graph, block, (uint32_t)count);
  if (graph->defers_edges && may_defer(reader, block))
    return VECTOR_PUSH(graph->arena, &graph->deferred_edges,
                       (struct deferred_edges){records.data, index, 0});
  return convert_section(reader, index, records.data, 0);
}

static bool refuse_implicit_addends(struct elf_reader *reader, const Elf64_Shdr *header) {
  return graph_fail_in(reader->graph, GRAFT_ERROR_UNSUPPORTED, reader->object,
                       "'%s' has relocations without addends (REL), which %s does not use",
                       elf_section_label(reader, header), reader->machine->arch->name);
}

/* CREL stores each field as its difference from the last record's, and only if it changed. */
__attribute__((noinline)) static bool expand_crel(struct elf_reader *reader,
                                                  const Elf64_Shdr *header, struct bytes *bytes) {
  enum {
    NEW_SYMBOL = 1,
    NEW_TYPE = 2,
    NEW_ADDEND = 4,
    FLAG_BITS = 3
  };
  struct cursor cursor = {.bytes = *bytes};
  uint64_t preamble = cursor_uleb(&cursor);
  uint64_t count = preamble >> FLAG_BITS;
  if (count && !(preamble & NEW_ADDEND))
    return refuse_implicit_addends(reader, header);
  if (count > bytes->size)
    return elf_malformed(reader, "'%s' is truncated", elf_section_label(reader, header));
  Elf64_Rela *records = arena_alloc(reader->graph->arena, count * sizeof *records);
  if (!records)
    return false;
  uint64_t offset = 0;
  uint64_t addend = 0;
  uint32_t symbol = 0;
  uint32_t type = 0;
  for (uint64_t i = 0; i < count; i++) {
    uint64_t first = cursor_unsigned(&cursor, 1);
    offset += (first & 0x7f) >> FLAG_BITS;
    offset += first & 0x80 ? cursor_uleb(&cursor) << (7 - FLAG_BITS) : 0;
    symbol += first & NEW_SYMBOL ? (uint32_t)cursor_sleb(&cursor) : 0;
    type += first & NEW_TYPE ? (uint32_t)cursor_sleb(&cursor) : 0;
    addend += first & NEW_ADDEND ? (uint64_t)cursor_sleb(&cursor) : 0;
    records[i] =
        (Elf64_Rela){offset << (preamble & 3), ELF64_R_INFO(symbol, type), (int64_t)addend};
  }
  if (cursor.overrun)
    return elf_malformed(reader, "'%s' is truncated", elf_section_label(reader, header));
  *bytes = (struct bytes){(const uint8_t *)records, count * sizeof *records};
  return true;
}

bool elf_rela_records(struct elf_reader *reader, const Elf64_Shdr *header, struct bytes *records) {
  if (UNLIKELY(!elf_section_bytes(reader, header, records)))
    return false;
  elf_prefetch_pages(reader, *records);
  if (UNLIKELY(header->sh_type == SHT_CREL))
    return expand_crel(reader, header, records);
  if (header->sh_type == SHT_REL)
    return refuse_implicit_addends(reader, header);
  return records->size % sizeof(Elf64_Rela) == 0 ||
         elf_malformed(reader, "'%s' ends inside a record", elf_section_label(reader, header));
}

bool elf_read_relocations(struct elf_reader *reader) {
  /* Grow the array once, with an eighth more for unwind records and GOT slots. */
  size_t edges = min_u64(reader->relocation_bytes, reader->bytes.size) / sizeof(Elf64_Rela);
  if (!VECTOR_RESERVE(reader->graph->arena, &reader->graph->edges, edges + edges / 8 + 8))
    return false;
  VECTOR_FOR_EACH (index, &reader->relocation_sections) {
    graph_prefetch_ahead(reader->graph, reader->section_headers + *index * sizeof(Elf64_Shdr));
    Elf64_Shdr header = elf_section(reader, *index);
    graft_block block = reader->blocks[header.sh_info];
    struct bytes records;
    if (block >= ELF_DISCARDED || !header.sh_size)
      continue;
    const struct block *target = &reader->graph->blocks.items[block];
    if (!target->content || target->edge_count)
      return elf_malformed(reader, "'%s' relocates zero fill, or a section that another does",
                           elf_section_label(reader, &header));
    if (!elf_rela_records(reader, &header, &records) || !read_rela(reader, records, block))
      return false;
  }
  return true;
}
