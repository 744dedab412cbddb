/* What the ELF reader needs to know about a processor: one constant table in its folder. This
 * header uses no ELF types, so that the table can take its numbers from the system's <elf.h>. */
#ifndef GRAFT_FORMAT_ELF_MACHINE_H
#define GRAFT_FORMAT_ELF_MACHINE_H

#include "graph/arch.h"

struct elf_reader;

/* A relocation type that elf_machine.kind_of_type cannot describe. */
struct elf_special_type {
  uint32_t type;
  uint8_t kind;        /* of its edge. GRAFT_EDGE_KEEP_ALIVE for a marker that writes nothing. */
  bool is_to_got;      /* its target is _GLOBAL_OFFSET_TABLE_, whichever symbol it names */
  const char *refusal; /* if set, the link fails with this, which names the type and a remedy */
};

/* A relocation type that may occur in a debugging section. It stores S + A in `width` bytes. */
struct elf_debug_type {
  uint16_t type;
  uint8_t width;
};

/* Elf64_Rela records of one block, and room for as many edges. */
struct elf_rela_batch {
  const uint8_t *records;
  struct edge *edges;
  size_t count;
  uint64_t block_size;
  const graft_symbol *symbols; /* by ELF symbol index; GRAFT_NONE if it is not in the graph */
  uint64_t symbol_count;
  size_t prefetch_distance; /* see graph_prefetch_ahead */
};

enum {
  RAW_TYPE_LIMIT = 8 /* the size of a table by type; see call_type */
};

struct elf_machine {
  uint16_t number; /* e_machine */
  const struct arch *arch;

  /* The edge kind of each relocation type, or zero. Type 0 is R_*_NONE everywhere. Any other type
   * that is neither here nor in special_types is refused. */
  const uint8_t *kind_of_type;
  uint32_t type_count;
  /* The lowest kind that has EDGE_STATIC_TLS. The fast path stops at it and at all higher ones, so
   * that the reader can note which objects have any. */
  uint8_t first_static_tls_kind;
  const struct elf_special_type *special_types;
  uint32_t special_type_count;
  struct elf_debug_type debug_types[4];
  /* Calls elf_convert_plain_rela with this table, for which the compiler then specialises it. NULL
   * in a build without the fast paths. */
  size_t (*convert_plain_rela)(const struct elf_rela_batch *batch);

  /* The types of a call and of a reference that each store S + A - P in 32 bits, and never need a
   * thunk. Only these can stay raw. Both are below RAW_TYPE_LIMIT, or zero if there are none. */
  uint8_t call_type, delta_type;

  uint32_t unwind_section_type;  /* a type that .eh_frame may have besides SHT_PROGBITS, or 0 */
  uint16_t large_common_section; /* the st_shndx of commons of the large code model, or 0 */
  bool has_mapping_symbols;      /* locals named $x and $d mark code and data, and name nothing */

  /* May be NULL. Once sections are blocks, reads symbols and relocations in its own way. */
  bool (*read_contents)(struct elf_reader *reader);
  /* May be NULL. Whether the global of that index is to be kept out of the link. */
  bool (*is_private)(const struct elf_reader *reader, uint32_t index);
};

/* The processors of this build, ending with NULL. The registry defines it. */
extern const struct elf_machine *const elf_machines[];

/* NULL if no object for that processor is in ELF. */
const struct elf_machine *elf_machine_of(const struct arch *arch);

/* Converts a record that needs no more than a look-up in kind_of_type, or else returns false. */
__attribute__((always_inline)) static inline bool
elf_convert_if_plain(const struct elf_machine *machine, const struct elf_rela_batch *batch,
                     const uint8_t *record, struct edge *edge) {
  enum {
    WIDEST_FIELD = 8
  };
  /* Any field fits at an offset below this one, so its width need not be looked up. */
  uint64_t safe_offsets = batch->block_size - min_u64(batch->block_size, WIDEST_FIELD - 1);
  struct rela rela = rela_at(record);
  if (UNLIKELY(rela.type >= machine->type_count))
    return false;
  uint64_t kind = machine->kind_of_type[rela.type];
  if (UNLIKELY(!kind || kind >= machine->first_static_tls_kind))
    return false;
  if (UNLIKELY(rela.symbol >= batch->symbol_count || batch->symbols[rela.symbol] == GRAFT_NONE))
    return false;
  if (UNLIKELY(rela.offset >= safe_offsets) &&
      !range_fits(rela.offset, machine->arch->edge_kinds[kind].width, batch->block_size))
    return false;
  *edge =
      (struct edge){(uint32_t)rela.offset, kind, batch->symbols[rela.symbol], (int64_t)rela.addend};
  return true;
}

/* The fast path of the relocation loop. Converts records for as long as they are plain, and returns
 * how many it converted. relocations.c deals with the one it stopped at, which includes every
 * faulty one. */
__attribute__((always_inline)) static inline size_t
elf_convert_plain_rela(const struct elf_machine *machine, const struct elf_rela_batch *batch) {
  const struct elf_rela_batch in = *batch; /* a copy, which no store below can alias */
  const uint8_t *record = in.records;
  struct edge *edge = in.edges;
  for (struct edge *end = edge + align_down(in.count, 2); edge < end; edge += 2) {
    prefetch_at(record, in.prefetch_distance);
    if (!elf_convert_if_plain(machine, &in, record, edge))
      return (size_t)(edge - batch->edges);
    if (!elf_convert_if_plain(machine, &in, record + RELA_BYTES, edge + 1))
      return (size_t)(edge - batch->edges) + 1;
    record += 2 * (size_t)RELA_BYTES;
  }
  return batch->count - (batch->count % 2 && !elf_convert_if_plain(machine, &in, record, edge));
}

#endif
