/* Making edges from BPF relocations, and from the jumps and calls that have none. */
#include "arch/bpf/elf.h"

#include "graph/describe.h"

#include <inttypes.h>

/* Bounds the memory of a loaded module, which copies this name for each function. */
enum {
  LONGEST_SECTION_NAME = 1024
};

struct bytes elf_bpf_section(struct bytes object, const char *name) {
  struct elf_reader elf = {.bytes = object};
  struct bytes bytes = {0};
  for (uint32_t i = 1, is_open = elf_find_tables(&elf); is_open && i < elf.section_count; i++) {
    Elf64_Shdr header = elf_section(&elf, i);
    if (header.sh_type == SHT_PROGBITS && !strcmp(elf_section_label(&elf, &header), name) &&
        elf_section_bytes(&elf, &header, &bytes))
      break;
  }
  return bytes;
}

static bool is_table_section(const struct elf_reader *elf, const Elf64_Shdr *header) {
  return header->sh_type == SHT_PROGBITS && !(header->sh_flags & (SHF_EXECINSTR | SHF_WRITE)) &&
         after_prefix(elf_section_label(elf, header), BPF_TABLES_SECTION);
}

/* Every object calls its tables BPF.JT.0.0 and so on, and makes those names global. */
static bool is_private(const struct elf_reader *elf, uint32_t index) {
  Elf64_Sym symbol = elf_symbol(elf, index);
  uint32_t section = elf_symbol_section(elf, index, &symbol);
  if (section >= elf->section_count)
    return false;
  Elf64_Shdr header = elf_section(elf, section);
  return is_table_section(elf, &header);
}

static bool refuse_section(const struct bpf_reader *reader, const char *name, const char *why,
                           const char *remedy) {
  graph_fail_in(reader->graph, GRAFT_ERROR_UNSUPPORTED, reader->elf->object, "section '%s' %s",
                name, why);
  return error_hint(&reader->graph->error, "%s", remedy);
}

/* libbpf goes by a section's name, and so assembly often gives `license` no flags. */
static bool is_for_loader(const Elf64_Shdr *header, const char *name) {
  return header->sh_type == SHT_PROGBITS && !header->sh_flags &&
         header->sh_size <= MAX_CONTENT_BYTES && (*name != '.' || !strcmp(name, ".maps"));
}

static bool add_unloaded_block(struct elf_reader *elf, uint32_t index, const Elf64_Shdr *header,
                               const char *name) {
  graft_graph *graph = elf->graph;
  struct bytes bytes;
  graft_section section = graph_section(graph, name, GRAFT_CONSTANTS);
  if (section == GRAFT_NONE || !elf_section_bytes(elf, header, &bytes))
    return false;
  graft_block block = graph_add_block(graph, section, bytes.data, bytes.size, 0);
  if (block == GRAFT_NONE)
    return false;
  graph->blocks.items[block].object = elf->object;
  graph->blocks.items[block].input_section = index;
  elf->blocks[index] = block;
  return true;
}

static bool classify_section(struct bpf_reader *reader, uint32_t index) {
  struct elf_reader *elf = reader->elf;
  struct bpf_section *section = &reader->sections[index];
  Elf64_Shdr header = elf_section(elf, index);
  const char *name = elf_section_label(elf, &header);
  section->is_tables = elf->blocks[index] != ELF_DISCARDED && is_table_section(elf, &header);
  if (section->is_tables)
    return header.sh_size <= MAX_CONTENT_BYTES ? elf_section_bytes(elf, &header, &section->bytes)
                                               : elf_malformed(elf, "'%s' is too large", name);
  if (elf->blocks[index] == ELF_NO_BLOCK && is_for_loader(&header, name) &&
      !add_unloaded_block(elf, index, &header, name))
    return false;
  if (elf->blocks[index] >= ELF_DISCARDED)
    return true;

  struct block *block = &reader->graph->blocks.items[elf->blocks[index]];
  section->bytes = (struct bytes){block->content, block->content ? block->size : 0};
  section->is_code = header.sh_flags & SHF_EXECINSTR;
  if (block->section == SECTION_EH_FRAME) { /* old LLVM wrote it, though nothing unwinds BPF */
    block->size = 0;
    elf->blocks[index] = ELF_DISCARDED;
    return true;
  }
  if (header.sh_flags & SHF_TLS)
    return refuse_section(reader, name, "holds thread-locals", "use a per-CPU map");
  if (block->size && block->section >= SECTION_PREINIT_ARRAY &&
      block->section <= SECTION_FINI_ARRAY)
    return refuse_section(reader, name, "holds constructors or destructors, which BPF never runs",
                          "run those functions as programs");
  if (!section->is_code)
    return true;
  if (block->size % INSTRUCTION_BYTES || section->bytes.size != block->size)
    return elf_malformed(elf, "'%s' is not a whole number of instructions", name);
  if (strlen(name) > LONGEST_SECTION_NAME)
    return graph_fail_in(reader->graph, GRAFT_ERROR_UNSUPPORTED, elf->object,
                         "the name of section %" PRIu32 " passes graft's limit of %d bytes", index,
                         LONGEST_SECTION_NAME);
  block->alignment_log2 = 3;
  section->is_relocated = arena_array(reader->graph->arena, block->size / INSTRUCTION_BYTES, 1, 0);
  return section->is_relocated;
}

static bool fail_relocation(const struct bpf_reader *reader,
                            const struct bpf_relocation *relocation, graft_error_kind kind,
                            const char *why) {
  Elf64_Shdr header = elf_section(reader->elf, relocation->section);
  return graph_fail_in(
      reader->graph, kind, reader->elf->object, "%s+0x%" PRIx32 ": relocation type %" PRIu32 " %s",
      elf_section_label(reader->elf, &header), relocation->offset, relocation->type, why);
}

/* llvm-mc puts type 1 on a jump too, so the instruction decides what the field is. */
static bool decode_in_code(const struct bpf_reader *reader, struct bpf_relocation *relocation) {
  const struct bpf_section *section = &reader->sections[relocation->section];
  uint32_t type = relocation->type, offset = relocation->offset;
  if (type == R_BPF_64_NODYLD32)
    return bpf_refuse_old_gnu(reader->elf);
  if (offset % INSTRUCTION_BYTES || section->is_relocated[offset / INSTRUCTION_BYTES]++)
    return fail_relocation(reader, relocation, GRAFT_ERROR_MALFORMED,
                           "is not on an instruction of its own");
  const uint8_t *field = section->bytes.data + offset;
  const struct instruction *in = instruction_at(field);
  if (in->opcode == OP_LDDW && type == R_BPF_64_64 && section->bytes.size - offset >= 16) {
    relocation->kind = GRAFT_BPF_LOAD64;
    relocation->addend = (int64_t)wide_immediate(in);
  } else if (in->opcode == OP_GOTOX && (type == R_BPF_64_64 || type == R_BPF_64_ABS64)) {
    relocation->kind = GRAFT_BPF_INDEX_TABLE;
    relocation->addend = in->imm;
  } else if (is_relative(in) && (type == R_BPF_64_64 ||
                                 type == (has_long_distance(in) ? R_BPF_64_32 : R_BPF_GNU_64_16))) {
    relocation->kind = has_long_distance(in) ? GRAFT_BPF_BRANCH32 : GRAFT_BPF_BRANCH16;
    relocation->addend = distance_of(in) * INSTRUCTION_BYTES;
  } else {
    return fail_relocation(reader, relocation, GRAFT_ERROR_MALFORMED,
                           "does not suit the instruction under it");
  }
  return true;
}

/* Before LLVM 13, data used the two types that are now for instructions alone. */
static bool decode_in_data(const struct bpf_reader *reader, struct bpf_relocation *relocation) {
  struct bytes bytes = reader->sections[relocation->section].bytes;
  uint32_t type = relocation->type;
  bool is_wide = type == R_BPF_64_ABS64 || type == R_BPF_64_64;
  if (type == R_BPF_GNU_64_16)
    return fail_relocation(reader, relocation, GRAFT_ERROR_MALFORMED, "belongs on an instruction");
  if (!range_fits(relocation->offset, is_wide ? 8 : 4, bytes.size))
    return fail_relocation(reader, relocation, GRAFT_ERROR_MALFORMED, "ends outside its section");
  const uint8_t *field = bytes.data + relocation->offset;
  relocation->kind = is_wide ? GRAFT_EDGE_POINTER64 : GRAFT_EDGE_POINTER32;
  relocation->addend = is_wide ? (int64_t)load64(field) : (int32_t)load32(field);
  return true;
}

static bool decode(const struct bpf_reader *reader, const uint8_t *record,
                   struct bpf_relocation *relocation) {
  const struct elf_reader *elf = reader->elf;
  const struct bpf_section *section = &reader->sections[relocation->section];
  uint32_t type = relocation->type = load32(record + 8);
  relocation->offset = load32(record);
  relocation->symbol = load32(record + 12);
  if (load64(record) >= section->bytes.size || relocation->symbol >= elf->symbol_count)
    return fail_relocation(reader, relocation, GRAFT_ERROR_MALFORMED,
                           "is outside its section, or its symbol does not exist");
  if (reader->symbol_indices)
    relocation->symbol = reader->symbol_indices[relocation->symbol];
  if (type > R_BPF_64_NODYLD32 && type != R_BPF_64_32 && type != R_BPF_GNU_64_16)
    return type <= R_BPF_LAST_OLD_GNU
               ? bpf_refuse_old_gnu(reader->elf)
               : fail_relocation(reader, relocation, GRAFT_ERROR_UNSUPPORTED, "is unknown");
  if (type != R_BPF_NONE &&
      !(section->is_code ? decode_in_code(reader, relocation) : decode_in_data(reader, relocation)))
    return false;
  Elf64_Sym symbol = elf_symbol(elf, relocation->symbol);
  uint32_t home = elf_symbol_section(elf, relocation->symbol, &symbol);
  relocation->target_section = home < elf->section_count ? home : 0;
  relocation->target_offset = symbol.st_value + (uint64_t)relocation->addend;
  return true;
}

static bool decode_section(const struct bpf_reader *reader, uint32_t index,
                           struct bpf_relocations *relocations) {
  struct elf_reader *elf = reader->elf;
  Elf64_Shdr header = elf_section(elf, index);
  struct bytes records;
  if (elf->blocks[header.sh_info] >= ELF_DISCARDED && !reader->sections[header.sh_info].is_tables)
    return true;
  if (header.sh_type != SHT_REL)
    return refuse_section(reader, elf_section_label(elf, &header),
                          "has relocations of a form (RELA or CREL) that BPF does not use",
                          "compile it with clang's default assembler options");
  if (!elf_section_bytes(elf, &header, &records) ||
      !VECTOR_RESERVE(reader->graph->arena, &relocations->all, records.size / sizeof(Elf64_Rel)))
    return false;
  if (records.size % sizeof(Elf64_Rel))
    return elf_malformed(elf, "'%s' ends inside a record", elf_section_label(elf, &header));
  if (!records.size)
    return true;
  struct bpf_relocation *relocation = &relocations->all.items[relocations->all.count];
  relocations->all.count += records.size / sizeof(Elf64_Rel);
  for (size_t at = 0; at < records.size; at += sizeof(Elf64_Rel), relocation++) {
    relocation->section = header.sh_info;
    relocation->kind = GRAFT_EDGE_KEEP_ALIVE;
    relocation->addend = 0;
    if (!decode(reader, records.data + at, relocation))
      return false;
  }
  return true;
}

/* Whether the target is a place in this object's split sections. A reference to a global keeps its
 * symbol instead, because another object's definition may win. */
static bool leads_to_piece(const struct bpf_reader *reader,
                           const struct bpf_relocation *relocation) {
  const struct bpf_section *home = &reader->sections[relocation->target_section];
  if (!home->pieces || home->is_tables || relocation->symbol < reader->elf->first_global)
    return home->pieces;
  Elf64_Sym symbol = elf_symbol(reader->elf, relocation->symbol);
  return relocation->addend && ELF64_ST_BIND(symbol.st_info) == STB_GLOBAL;
}

static bool add_relocation(struct bpf_reader *reader, const struct bpf_relocation *relocation) {
  struct elf_reader *elf = reader->elf;
  graft_block block = elf->blocks[relocation->section];
  uint32_t offset = relocation->offset;
  if (reader->sections[relocation->section].pieces) {
    const struct piece *piece = reader->last_relocated;
    if (!piece || piece->section != relocation->section || offset - piece->offset >= piece->size)
      piece = reader->last_relocated = bpf_piece_at(reader, relocation->section, offset);
    block = piece->block;
    offset -= piece->offset;
    if (!edge_fits(&arch_bpf.edge_kinds[relocation->kind], offset, piece->size))
      return fail_relocation(reader, relocation, GRAFT_ERROR_MALFORMED,
                             "ends outside its function or table");
  }
  const struct bpf_section *home = &reader->sections[relocation->target_section];
  if (relocation->kind == GRAFT_BPF_INDEX_TABLE && !(home->is_tables && home->pieces))
    return fail_relocation(reader, relocation, GRAFT_ERROR_MALFORMED,
                           "on a gotox must name a table in " BPF_TABLES_SECTION);
  if (leads_to_piece(reader, relocation)) {
    struct piece *target =
        bpf_piece_at(reader, relocation->target_section, relocation->target_offset);
    return (!home->is_tables || bpf_use_table(reader, target, relocation)) &&
           bpf_add_edge_to(reader, block, offset, relocation->kind, target,
                           relocation->target_offset);
  }
  graft_symbol target = elf->symbols[relocation->symbol];
  if (target == GRAFT_NONE)
    target = elf_missing_symbol(elf, relocation->symbol, block);
  return target != GRAFT_NONE &&
         graph_add_edge(reader->graph, block,
                        (struct edge){offset, relocation->kind, target, relocation->addend});
}

__attribute__((noinline)) static bool
add_unrelocated_branch(struct bpf_reader *reader, const struct piece *piece, uint32_t offset) {
  const struct bpf_section *section = &reader->sections[piece->section];
  const struct instruction *in = instruction_at(section->bytes.data + piece->offset + offset);
  uint64_t target = piece->offset + offset + (uint64_t)distance_of(in) * INSTRUCTION_BYTES;
  if (section->is_relocated[(piece->offset + offset) / INSTRUCTION_BYTES])
    return true;
  if (target >= section->bytes.size)
    return graph_fail_at(reader->graph, GRAFT_ERROR_MALFORMED, piece->block, offset,
                         "it jumps out of the program (opcode 0x%02x)", in->opcode);
  return bpf_add_edge_to(reader, piece->block, offset,
                         has_long_distance(in) ? GRAFT_BPF_BRANCH32 : GRAFT_BPF_BRANCH16,
                         bpf_piece_at(reader, piece->section, target), target);
}

/* Makes edges for the jumps and calls that leave a function without a relocation. */
static bool read_unrelocated_branches(struct bpf_reader *reader, struct piece *piece) {
  const struct instruction *code =
      instruction_at(reader->sections[piece->section].bytes.data + piece->offset);
  const struct instruction *end = code + piece->size / INSTRUCTION_BYTES;
#pragma GCC unroll 4
  for (const struct instruction *in = code; in < end; in++) {
    if (LIKELY(!is_jump_class(in)))
      continue;
    if (in->opcode == OP_GOTOX)
      piece->computes_target |= in > code && class_of(in - 1) != CLASS_LDX;
    else if ((uint64_t)(in - code + distance_of(in)) >= (uint64_t)(end - code) && is_relative(in) &&
             !add_unrelocated_branch(reader, piece, (in - code) * INSTRUCTION_BYTES))
      return false;
  }
  return !piece->computes_target || bpf_check_position_dependent(reader, piece);
}

static bool add_edges(struct bpf_reader *reader, const struct bpf_relocations *relocations) {
  if (!VECTOR_RESERVE(reader->graph->arena, &reader->graph->edges,
                      2 * (size_t)relocations->all.count))
    return false;
  VECTOR_FOR_EACH (relocation, &relocations->all)
    if (!add_relocation(reader, relocation))
      return false;
  VECTOR_FOR_EACH (piece, &reader->pieces)
    if (!(reader->sections[piece->section].is_code ? read_unrelocated_branches(reader, piece)
                                                   : bpf_read_table(reader, piece)))
      return false;
  return bpf_check_tables(reader);
}

static bool read_contents(struct elf_reader *elf) {
  struct bpf_reader reader = {.elf = elf, .graph = elf->graph};
  struct bpf_relocations relocations = {0};
  reader.sections = arena_array(elf->graph->arena, elf->section_count, sizeof *reader.sections, 0);
  if (!reader.sections || !bpf_check_dialect(elf) || !bpf_normalize_symbols(&reader))
    return false;
  for (uint32_t i = 1; i < elf->section_count; i++)
    if (!classify_section(&reader, i))
      return false;
  VECTOR_FOR_EACH (index, &elf->relocation_sections)
    if (!decode_section(&reader, *index, &relocations))
      return false;
  if (!bpf_split_sections(&reader, &relocations) || !elf_read_symbols(elf))
    return false;
  bpf_place_symbols(&reader);
  return add_edges(&reader, &relocations);
}

const struct elf_machine elf_bpf = {
    .number = EM_BPF,
    .arch = &arch_bpf,
    .read_contents = read_contents,
    .is_private = is_private,
};
