/* What the parts of the ELF reader share. */
#ifndef GRAFT_FORMAT_ELF_ELF_H
#define GRAFT_FORMAT_ELF_ELF_H

#include "base/parallel.h"
#include "format/elf/layout.h"
#include "format/elf/machine.h"

struct elf_reader {
  graft_graph *graph;
  graft_object object;
  const struct elf_machine *machine;
  struct bytes bytes;

  /* Checked to lie in the file. The string tables end with a NUL. */
  const uint8_t *section_headers;
  uint32_t section_count;
  struct bytes section_names;
  const uint8_t *symbol_table;
  uint32_t symbol_count;
  uint32_t first_global;
  bool has_versions; /* some name has an @ */
  struct bytes symbol_names;
  struct bytes extended_indices;
  const struct found_name *found_names; /* the object's `names` */

  graft_block *blocks;   /* by section index; ELF_NO_BLOCK or ELF_DISCARDED if it has none */
  graft_symbol *symbols; /* by symbol index; GRAFT_NONE until elf_missing_symbol makes one */
  VECTOR(uint32_t) relocation_sections;
  uint64_t relocation_bytes; /* of those that apply to loaded sections */
  uint64_t signature_budget; /* for the names of groups; see size_budget.h */
  bool has_thread_data;
  VECTOR(graft_block) eh_frames;
  graft_block first_eh_frame;          /* or GRAFT_NONE */
  bool has_unwind_labels;              /* a symbol may be in one of them */
  bool has_unwind_section_symbol;      /* which a relocation would turn into such a symbol */
  VECTOR(graft_block) reversed_tables; /* .ctors and .dtors */
};

#define ELF_NO_BLOCK GRAFT_NONE
#define ELF_DISCARDED (GRAFT_NONE - 1) /* another object's copy of its COMDAT group was chosen */

/* The indices must be in range. */
static inline const Elf64_Shdr *elf_section_at(const struct elf_reader *reader, uint32_t index) {
  return (const Elf64_Shdr *)reader->section_headers + index;
}

static inline Elf64_Shdr elf_section(const struct elf_reader *reader, uint32_t index) {
  return *elf_section_at(reader, index);
}

static inline Elf64_Sym elf_symbol(const struct elf_reader *reader, uint32_t index) {
  const uint8_t *bytes = reader->symbol_table + index * sizeof(Elf64_Sym);
  /* Field by field, so that they stay in registers. */
  return (Elf64_Sym){load32(bytes),     bytes[4],          bytes[5],
                     load16(bytes + 6), load64(bytes + 8), load64(bytes + 16)};
}

/* NULL if the offset is out of range. */
static inline const char *elf_string(struct bytes table, uint32_t offset) {
  return offset < table.size ? (const char *)table.data + offset : NULL;
}

/* The index of the section that a symbol is in; out of range if it is in none. */
static inline uint32_t elf_symbol_section(const struct elf_reader *reader, uint32_t index,
                                          const Elf64_Sym *symbol) {
  uint32_t section = UINT32_MAX;
  if (LIKELY(symbol->st_shndx < SHN_LORESERVE))
    return symbol->st_shndx;
  if (symbol->st_shndx == SHN_XINDEX)
    bytes_read(reader->extended_indices, (uint64_t)index * 4, &section, 4);
  return section;
}

/* For messages: never NULL. */
const char *elf_section_label(const struct elf_reader *reader, const Elf64_Shdr *header);
bool elf_section_bytes(struct elf_reader *reader, const Elf64_Shdr *header, struct bytes *bytes);
PRINTF_LIKE(2) bool elf_malformed(struct elf_reader *reader, const char *format, ...);

/* Touches the pages of a long section. A link that defers its edges does not, because it reads most
 * sections much later, and on other threads. */
static inline void elf_prefetch_pages(const struct elf_reader *reader, struct bytes section) {
  const graft_graph *graph = reader->graph;
  if (graph && graph_should_touch_pages(graph, section) && !graph->defers_edges)
    touch_bytes(section, PAGE_BYTES);
}

bool elf_find_tables(struct elf_reader *reader);
bool elf_check_names(struct elf_reader *reader);

/* deferred.c. See struct object_format. */
const struct found_name *elf_find_names(struct bytes bytes, const struct name_table *table,
                                        struct shared_buffer *buffer, uint32_t *count);

/* groups.c. The first discards the members of a group that an earlier object has. */
bool elf_choose_group(struct elf_reader *reader, const Elf64_Shdr *header);
bool elf_choose_linkonce(struct elf_reader *reader, const char *name, bool *is_ours);
/* Once sections are blocks, discards those that an earlier object has in the other form. */
bool elf_match_linkonce(struct elf_reader *reader);
void elf_discard_section(struct elf_reader *reader, uint32_t index);

bool elf_read_sections(struct elf_reader *reader);
bool elf_read_symbols(struct elf_reader *reader);
bool elf_read_relocations(struct elf_reader *reader);

/* Converts any one record, with every check. */
bool elf_convert_record(struct elf_reader *reader, graft_block block, const uint8_t *record,
                        struct edge *edge);

/* raw_relocations.c. Makes edges for only those of the block's records that need one. If too many
 * do, it declines, and makes none. There must be at least one record. */
enum raw_reading {
  RAW_FAILED,
  RAW_DECLINED,
  RAW_READ
};
enum raw_reading elf_read_raw_relocations(struct elf_reader *reader, graft_block index,
                                          struct bytes records);

/* Fills in the block's edges from index `done` on. It has a record for each in `records`. */
bool elf_convert_rela(struct elf_reader *reader, graft_block block, const uint8_t *records,
                      size_t done);

/* Replaces the block of each .eh_frame section by a block for each CIE and each run of FDEs. */
bool elf_split_eh_frames(struct elf_reader *reader);
/* whole_eh_frame.c. Marks the block of the object's .eh_frame as a BLOCK_FDE, without splitting it.
 * If the section must be split, it returns false and changes nothing. */
bool elf_keep_eh_frame_whole(const struct elf_reader *reader);

/* A relocation section's content as whole Elf64_Rela records. CREL is expanded into the arena. */
bool elf_rela_records(struct elf_reader *reader, const Elf64_Shdr *header, struct bytes *records);

/* The target for a relocation in `block` whose symbol is not in the graph: the null symbol, or a
 * local of a section that is not linked. */
graft_symbol elf_missing_symbol(struct elf_reader *reader, uint32_t index, graft_block block);

#endif
