/* x86-64 ELF relocations to edges. */
#include "format/elf/elf.h"

#include "graph/describe.h"

#include <inttypes.h>

/* The psABI's relocations for APX instructions, which are newer than glibc's <elf.h>. */
enum {
  APX_CODE_4_GOTPCRELX = 43,
  APX_CODE_4_GOTTPOFF,
  APX_CODE_4_GOTPC32_TLSDESC,
  APX_CODE_5_GOTPCRELX,
  APX_CODE_5_GOTTPOFF,
  APX_CODE_5_GOTPC32_TLSDESC,
  APX_CODE_6_GOTPCRELX,
  APX_CODE_6_GOTTPOFF,
  APX_CODE_6_GOTPC32_TLSDESC,
  TYPE_COUNT,
};

/* Zero, which is GRAFT_EDGE_KEEP_ALIVE, sends a type to read_unusual. */
static const uint8_t kind_of_type[TYPE_COUNT] = {
    [R_X86_64_64] = GRAFT_EDGE_POINTER64,
    [R_X86_64_32] = GRAFT_EDGE_POINTER32,
    [R_X86_64_32S] = GRAFT_EDGE_POINTER32_SIGNED,
    [R_X86_64_16] = GRAFT_EDGE_POINTER16,
    [R_X86_64_8] = GRAFT_EDGE_POINTER8,
    [R_X86_64_PC64] = GRAFT_EDGE_DELTA64,
    [R_X86_64_PC32] = GRAFT_EDGE_DELTA32,
    [R_X86_64_PC16] = GRAFT_EDGE_DELTA16,
    [R_X86_64_PC8] = GRAFT_EDGE_DELTA8,
    [R_X86_64_SIZE64] = GRAFT_EDGE_SIZE64,
    [R_X86_64_SIZE32] = GRAFT_EDGE_SIZE32,
    [R_X86_64_PLT32] = GRAFT_X86_BRANCH32,
    [R_X86_64_PLTOFF64] = GRAFT_X86_STUB_OFFSET64,
    [R_X86_64_GOTPCREL] = GRAFT_X86_GOT_DELTA32,
    [R_X86_64_GOTPCREL64] = GRAFT_X86_GOT_DELTA64,
    [R_X86_64_GOTPCRELX] = GRAFT_X86_GOT_LOAD32,
    [R_X86_64_REX_GOTPCRELX] = GRAFT_X86_GOT_LOAD32,
    [APX_CODE_4_GOTPCRELX] = GRAFT_X86_GOT_LOAD32,
    [APX_CODE_5_GOTPCRELX] = GRAFT_X86_GOT_DELTA32,
    [APX_CODE_6_GOTPCRELX] = GRAFT_X86_GOT_DELTA32,
    [R_X86_64_GOT32] = GRAFT_X86_GOT_OFFSET32,
    [R_X86_64_GOT64] = GRAFT_X86_GOT_OFFSET64,
    [R_X86_64_GOTPLT64] = GRAFT_X86_GOT_OFFSET64,
    [R_X86_64_GOTOFF64] = GRAFT_X86_FROM_GOT64,
    [R_X86_64_TPOFF32] = GRAFT_X86_TP_OFFSET32,
    [R_X86_64_TPOFF64] = GRAFT_X86_TP_OFFSET64,
    [R_X86_64_DTPOFF32] = GRAFT_X86_TLS_OFFSET32,
    [R_X86_64_DTPOFF64] = GRAFT_X86_TLS_OFFSET64,
    [R_X86_64_DTPMOD64] = GRAFT_X86_TLS_KEY64,
    [R_X86_64_TLSGD] = GRAFT_X86_TLS_GD32,
    [R_X86_64_TLSLD] = GRAFT_X86_TLS_LD32,
    [R_X86_64_GOTTPOFF] = GRAFT_X86_TLS_IE32,
    [APX_CODE_4_GOTTPOFF] = GRAFT_X86_TLS_IE32,
    [APX_CODE_5_GOTTPOFF] = GRAFT_X86_TLS_IE32,
    [APX_CODE_6_GOTTPOFF] = GRAFT_X86_TLS_IE32,
    [R_X86_64_GOTPC32_TLSDESC] = GRAFT_X86_TLS_DESC32,
    [APX_CODE_4_GOTPC32_TLSDESC] = GRAFT_X86_TLS_DESC32,
    [APX_CODE_5_GOTPC32_TLSDESC] = GRAFT_X86_TLS_DESC32,
    [APX_CODE_6_GOTPC32_TLSDESC] = GRAFT_X86_TLS_DESC32,
};

/* Every check and case that read_usual leaves out. */
__attribute__((noinline)) static bool read_unusual(struct elf_reader *reader, graft_block block,
                                                   const uint8_t *record, struct edge *edge) {
  graft_graph *graph = reader->graph;
  Elf64_Rela rela;
  memcpy(&rela, record, sizeof rela);
  uint32_t type = ELF64_R_TYPE(rela.r_info);
  uint32_t index = ELF64_R_SYM(rela.r_info);
  uint32_t kind = type < TYPE_COUNT ? kind_of_type[type] : GRAFT_EDGE_KEEP_ALIVE;
  bool is_to_got = type == R_X86_64_GOTPC32 || type == R_X86_64_GOTPC64;
  if (is_to_got)
    kind = type == R_X86_64_GOTPC32 ? GRAFT_EDGE_DELTA32 : GRAFT_EDGE_DELTA64;
  if (kind == GRAFT_EDGE_KEEP_ALIVE && type != R_X86_64_NONE && type != R_X86_64_TLSDESC_CALL) {
    graph_fail_at(graph, GRAFT_ERROR_UNSUPPORTED, block, rela.r_offset,
                  "unknown relocation type %u", type);
    return error_hint(&graph->error, "the x86-64 psABI has no such type for relocatable objects");
  }
  if ((index && index >= reader->symbol_count) ||
      !edge_fits(&arch_x86_64.edge_kinds[kind], rela.r_offset, graph->blocks.items[block].size))
    return elf_malformed(reader,
                         "the relocation at %s+0x%" PRIx64 " is outside its section, or "
                         "its symbol (%u) does not exist",
                         graph->blocks.items[block].input_name, rela.r_offset, index);

  graft_symbol target = reader->symbols[index];
  if (is_to_got)
    target =
        graph_add_global(graph, (struct symbol){.name = "_GLOBAL_OFFSET_TABLE_"}, reader->object);
  else if (target == GRAFT_NONE)
    target = elf_missing_symbol(reader, index, block);
  *edge = (struct edge){(uint32_t)rela.r_offset, kind, target, rela.r_addend};
  return target != GRAFT_NONE;
}

/* Converts records for as long as they need nothing special, and returns how many did not. */
__attribute__((noinline)) static size_t read_usual(const struct elf_reader *reader,
                                                   uint64_t block_size, const uint8_t *record,
                                                   struct edge *edges, size_t count) {
  enum {
    WIDEST_FIELD = 8
  };
  const graft_symbol *symbols = reader->symbols;
  uint64_t symbol_count = reader->symbol_count;
  uint64_t roomy_offsets = block_size - min_u64(block_size, WIDEST_FIELD - 1);
  struct edge *edge = edges;
  struct edge *end = edges + count;
#pragma GCC unroll 2
  for (; edge < end; edge++, record += sizeof(Elf64_Rela)) {
    prefetch_ahead(record);
    uint64_t type = load32(record + 8);
    uint32_t kind = type < TYPE_COUNT ? kind_of_type[type] : 0;
    if (UNLIKELY(!kind))
      break;
    uint64_t symbol = load32(record + 12);
    if (UNLIKELY(symbol >= symbol_count || symbols[symbol] == GRAFT_NONE))
      break;
    uint64_t offset = load64(record);
    if (UNLIKELY(offset >= roomy_offsets) &&
        !range_fits(offset, arch_x86_64.edge_kinds[kind].width, block_size))
      break;
    *edge = (struct edge){(uint32_t)offset, kind, symbols[symbol], (int64_t)load64(record + 16)};
  }
  return (size_t)(edge - edges);
}

static bool read_rela(struct elf_reader *reader, const uint8_t *records, size_t count,
                      graft_block index) {
  graft_graph *graph = reader->graph;
  if (!VECTOR_RESERVE(graph->arena, &graph->edges, count))
    return false;
  struct block *block = &graph->blocks.items[index];
  struct edge *edges = graph->edges.items + graph->edges.count;
  prefetch_ahead(edges);
  for (size_t i = 0; i < count; i++) {
    i += read_usual(reader, block->size, records + i * sizeof(Elf64_Rela), edges + i, count - i);
    if (i < count && !read_unusual(reader, index, records + i * sizeof(Elf64_Rela), edges + i))
      return false;
  }
  block->first_edge = graph->edges.count;
  block->edge_count = (uint32_t)count;
  graph->edges.count += (uint32_t)count;
  return true;
}

static bool refuse_implicit_addends(struct elf_reader *reader, const Elf64_Shdr *header) {
  return graph_fail_in(reader->graph, GRAFT_ERROR_UNSUPPORTED, reader->object,
                       "'%s' has relocations without addends (REL), which x86-64 does not use",
                       elf_section_label(reader, header));
}

/* CREL stores each field as its difference from the last record's, and only if it changed. */
static bool expand_crel(struct elf_reader *reader, const Elf64_Shdr *header, struct bytes *bytes) {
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

bool elf_x86_64_as_rela(struct elf_reader *reader, const Elf64_Shdr *header, struct bytes *bytes) {
  if (header->sh_type == ELF_SHT_CREL)
    return expand_crel(reader, header, bytes);
  if (header->sh_type == SHT_REL)
    return refuse_implicit_addends(reader, header);
  return bytes->size % sizeof(Elf64_Rela) == 0 ||
         elf_malformed(reader, "'%s' ends inside a record", elf_section_label(reader, header));
}

static bool read_relocations(struct elf_reader *reader, const Elf64_Shdr *header,
                             struct bytes bytes, graft_block block) {
  return elf_x86_64_as_rela(reader, header, &bytes) &&
         (!bytes.size || read_rela(reader, bytes.data, bytes.size / sizeof(Elf64_Rela), block));
}

const struct elf_machine elf_x86_64 = {
    .number = EM_X86_64, .arch = &arch_x86_64, .read_relocations = read_relocations};
