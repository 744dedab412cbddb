/* Reading BPF objects.
 *
 * clang puts all functions in few sections, with no relocation on a call between static ones and
 * none in a jump table. So that functions can move and be stripped one by one, the reader splits
 * code into a block for each function and .jumptables into a block for each table, and makes edges
 * for the references that have no relocation. */
#ifndef GRAFT_ARCH_BPF_ELF_H
#define GRAFT_ARCH_BPF_ELF_H

#include "arch/bpf/bpf.h"
#include "format/elf/elf.h"

#define BPF_TABLES_SECTION ".jumptables"
#define BPF_MAPS_SECTION ".maps"

enum {
  EM_BPF = 247,
};

enum bpf_relocation_type {
  R_BPF_NONE = 0,
  R_BPF_64_64 = 1,
  R_BPF_64_ABS64 = 2,
  R_BPF_64_ABS32 = 3,
  R_BPF_64_NODYLD32 = 4,
  R_BPF_64_32 = 10,
  R_BPF_LAST_OLD_GNU = 13, /* binutils 2.40 numbered its own types up to here */
  R_BPF_GNU_64_16 = 256,
};

/* The bytes of the first section of that name; none if there is no such section. */
struct bytes elf_bpf_section(struct bytes object, const char *name);

/* libbpf reads one value from each of these sections, so objects may repeat them. */
static inline bool bpf_is_license_or_version(const char *section) {
  return !strcmp(section, "license") || !strcmp(section, "version");
}

/* ---- Shared by the parts of the reader ---- */

enum table_use {
  TABLE_UNUSED,
  TABLE_OF_ADDRESSES, /* a lddw takes its address */
  TABLE_OF_DISTANCES, /* a gotox names it */
};

/* One function or one table: the part of a section that becomes a block. */
struct piece {
  uint32_t section;
  uint32_t offset;
  uint32_t size;
  graft_block block;
  graft_symbol symbol; /* a local at its start; GRAFT_NONE until one is needed */
  const char *name;    /* of a table */

  bool computes_target; /* a function in which some gotox does not directly follow a load */

  /* Of a table. */
  uint8_t use;       /* a table_use */
  bool is_ambiguous; /* its users would give its entries different meanings */
  bool has_many_users;
  struct piece *user;   /* the first function that names it */
  uint32_t user_offset; /* of that instruction, in its section */
};

struct bpf_section {
  struct piece *pieces; /* in order; NULL if the section is not split */
  struct piece *last_found;
  uint32_t piece_count;
  bool is_code, is_tables;
  struct bytes bytes;
  uint8_t *is_relocated; /* by instruction */
};

struct bpf_reader {
  struct elf_reader *elf;
  graft_graph *graph;
  struct bpf_section *sections;
  VECTOR(struct piece) pieces;
  uint32_t *symbol_indices; /* NULL, or the index after sorting of each symbol of the file */
  const struct piece *last_relocated; /* relocations mostly come in order */
};

/* A relocation, with its addend taken out of its field. */
struct bpf_relocation {
  uint32_t section; /* that it changes */
  uint32_t offset;
  uint32_t type;
  uint32_t kind;
  uint32_t symbol;
  int64_t addend;
  uint32_t target_section; /* of the symbol; zero if it is in none */
  uint64_t target_offset;  /* with the addend */
};

struct bpf_relocations {
  VECTOR(struct bpf_relocation) all;
};

/* Fails on objects whose relocations mean something else than LLVM's. */
bool bpf_check_dialect(struct elf_reader *elf);
bool bpf_refuse_old_gnu(struct elf_reader *elf);

/* Replaces the reader's symbol table with a corrected copy, where libbpf's rules for it differ from
 * ELF's. */
bool bpf_normalize_symbols(struct bpf_reader *reader);

/* Makes a block for each piece. */
bool bpf_split_sections(struct bpf_reader *reader, const struct bpf_relocations *relocations);
/* Moves the symbols that elf_read_symbols made to their pieces. */
void bpf_place_symbols(struct bpf_reader *reader);

/* The last piece of a split section that starts at or before `offset`. */
struct piece *bpf_piece_at(const struct bpf_reader *reader, uint32_t section, uint64_t offset);

/* Adds an edge at `offset` in `block`, to `target_offset` in the section of `target`. */
bool bpf_add_edge_to(struct bpf_reader *reader, graft_block block, uint32_t offset, uint32_t kind,
                     struct piece *target, uint64_t target_offset);

/* Notes that a relocation leads to a table. */
bool bpf_use_table(struct bpf_reader *reader, struct piece *table,
                   const struct bpf_relocation *relocation);
/* Turns the entries of a table that has no relocations into edges. */
bool bpf_read_table(struct bpf_reader *reader, const struct piece *table);

/* Once all edges are made, fails if a table leads astray. */
bool bpf_check_tables(struct bpf_reader *reader);
/* Fails if the function adds a table's address to its entries, as clang's -fPIC code does. */
bool bpf_check_position_dependent(struct bpf_reader *reader, const struct piece *function);

#endif
