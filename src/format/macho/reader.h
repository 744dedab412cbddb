/* What the parts of the Mach-O reader share. */
#ifndef GRAFT_FORMAT_MACHO_READER_H
#define GRAFT_FORMAT_MACHO_READER_H

#include "format/format.h"
#include "format/macho/layout.h"
#include "format/macho/machine.h"
#include "graph/describe.h"

enum macho_role {
  MACHO_IGNORED, /* debug information and the like */
  MACHO_LINKED,
  MACHO_THREAD_VARS,
  MACHO_EH_FRAME,
  MACHO_COMPACT_UNWIND,
};

/* One of the blocks that a section was split into. */
struct macho_piece {
  uint64_t start;      /* its offset in the section */
  graft_symbol anchor; /* a local symbol at its start, or GRAFT_NONE so far */
};

struct macho_section {
  const char *name; /* "__TEXT,__text" */
  uint64_t address;
  uint64_t size;
  const uint8_t *content; /* NULL for zero fill */
  const uint8_t *relocations;
  uint32_t relocation_count;
  uint8_t role; /* a macho_role */
  uint8_t alignment_log2;

  /* The rest is for MACHO_LINKED. */
  bool splits; /* at its symbols */
  uint8_t block_flags;
  uint16_t symbol_flags;
  graft_section output;
  graft_block first_block;    /* that of its first piece; the others follow */
  struct macho_piece *pieces; /* followed by one that starts at UINT64_MAX */
  uint32_t piece_count;
  uint32_t last_piece; /* that a search found */
};

struct macho_reader {
  graft_graph *graph;
  graft_object object;
  struct bytes bytes;
  const struct macho_machine *machine;
  uint8_t abi; /* of its externals, unless their calling convention differs */
  bool has_subsections;

  struct macho_section *sections;
  uint32_t section_count;
  struct macho_section *thread_vars, *eh_frame, *compact_unwind; /* or NULL */

  struct bytes data_in_code;

  const uint8_t *nlists;
  uint32_t nlist_count;
  struct bytes strings;      /* ends with a NUL */
  graft_symbol *symbols;     /* for each nlist; GRAFT_NONE if it is not in the link */
  struct name *global_names; /* for each nlist; set only for global definitions */
  uint32_t first_mangled;    /* no nlist before this one has a C++ name */

  VECTOR(uint64_t) described_functions; /* the addresses at which the object's own FDEs start */
  VECTOR(uint64_t) split_functions;     /* those of several blocks, as first << 32 | last */
};

/* An address in the object, and the section that it belongs to but need not lie in. */
struct macho_place {
  struct macho_section *section;
  uint64_t address;
};

/* What an edge leads to. */
struct macho_target {
  graft_symbol symbol;
  int64_t addend;
};

#define MACHO_FAIL(reader, kind, ...)                                                              \
  (graph_fail_in((reader)->graph, GRAFT_ERROR_##kind, (reader)->object, __VA_ARGS__), false)

static inline struct nlist macho_nlist(const struct macho_reader *reader, uint32_t index) {
  struct nlist entry;
  memcpy(&entry, reader->nlists + index * sizeof entry, sizeof entry);
  return entry;
}

static inline struct relocation_info macho_relocation(const struct macho_section *section,
                                                      uint32_t index) {
  struct relocation_info info;
  memcpy(&info, section->relocations + index * sizeof info, sizeof info);
  return info;
}

static inline const struct macho_relocation_type *macho_type(const struct macho_reader *reader,
                                                             struct relocation_info info) {
  return &reader->machine->types[info.r_type];
}

/* NULL if there is no section of that number. */
static inline struct macho_section *macho_section(const struct macho_reader *reader,
                                                  uint32_t number) {
  return number - 1 < reader->section_count ? &reader->sections[number - 1] : NULL;
}

/* ---- macho.c ---- */

/* The host's. */
const struct macho_machine *macho_preferred_machine(void);

/* ---- universal.c; struct object_format describes these ---- */

bool macho_is_universal(struct bytes bytes);
bool macho_select_slice(graft_graph *graph, const char *name, const struct arch *arch,
                        struct bytes *bytes);

/* ---- sections.c ---- */

bool macho_read_section(struct macho_reader *reader, const struct section_header *header);

/* Where the section called "SEGMENT,section" goes, if it holds no code. `name` is borrowed. */
graft_section macho_output_section(graft_graph *graph, const char *name);

/* ---- symbols.c ---- */

/* Splits the linked sections into blocks, and enters the symbols. */
bool macho_read_symbols(struct macho_reader *reader);

/* The name as the file spells it, for messages. */
const char *macho_nlist_name(const struct macho_reader *reader, uint32_t index);

/* ---- names.c ---- */

/* The graph's name for a Mach-O global: its C name or, if it has no leading underscore and so no C
 * name, one that no C name can equal. NULL on failure. */
const char *macho_global_name(struct arena *arena, const char *name);

/* Enters an undefined symbol, whose name is as the file spells it. */
graft_symbol macho_add_external(struct macho_reader *reader, struct symbol symbol);

/* ---- places.c ---- */

/* Adds a block for each of the section's pieces. */
bool macho_add_blocks(struct macho_reader *reader, struct macho_section *section);

uint32_t macho_search_pieces(const struct macho_section *section, uint64_t offset);

/* The last piece that starts at or before `offset`. */
static inline uint32_t macho_find_piece(struct macho_section *section, uint64_t offset) {
  /* Tables mostly run in order of address, so try the last result and the piece after it. */
  const struct macho_piece *near = section->pieces + section->last_piece;
  if (UNLIKELY(offset < near[0].start))
    section->last_piece = macho_search_pieces(section, offset);
  else if (offset >= near[1].start)
    section->last_piece =
        offset < near[2].start ? section->last_piece + 1 : macho_search_pieces(section, offset);
  return section->last_piece;
}

/* A place in a linked section, as a symbol that no other object can override. A place before or
 * after the section is measured from its first or last block. */
static inline bool macho_target_at(struct macho_reader *reader, struct macho_place place,
                                   struct macho_target *target) {
  struct macho_section *section = place.section;
  uint64_t offset = place.address - section->address;
  uint32_t index = (int64_t)offset < 0 ? 0 : macho_find_piece(section, offset);
  struct macho_piece *piece = &section->pieces[index];
  if (piece->anchor == GRAFT_NONE) {
    piece->anchor = builder_add_local(
        reader->graph, (struct symbol){.kind = GRAFT_SYMBOL_DEFINED,
                                       .place = section->first_block + index,
                                       .flags = section->symbol_flags & GRAFT_SYMBOL_THREAD_LOCAL});
    if (UNLIKELY(piece->anchor == GRAFT_NONE))
      return false;
  }
  *target = (struct macho_target){piece->anchor, (int64_t)(offset - piece->start)};
  return true;
}

/* Adds a symbol at each end of each entry of LC_DATA_IN_CODE. */
bool macho_mark_data_in_code(struct macho_reader *reader);

/* The linked section with content at that address, or NULL. */
struct macho_section *macho_section_at(const struct macho_reader *reader, uint64_t address);

/* Notes the code that an unwind record covers, in case a symbol inside it has split it. */
static inline bool macho_note_function(struct macho_reader *reader, struct macho_place start,
                                       uint32_t length) {
  struct macho_section *section = start.section;
  uint64_t offset = start.address - section->address;
  uint32_t first = macho_find_piece(section, offset);
  if (LIKELY(offset + length <= section->pieces[first + 1].start))
    return true;
  uint32_t last = macho_search_pieces(section, offset + length - 1);
  return VECTOR_PUSH(reader->graph->arena, &reader->split_functions,
                     (uint64_t)(section->first_block + first) << 32 |
                         (section->first_block + last));
}

/* Makes the blocks of each such function live and die together, as their one record requires. */
bool macho_join_functions(struct macho_reader *reader);

/* ---- relocation_table.c ---- */

bool macho_read_relocations(struct macho_reader *reader, struct macho_section *section);

/* ---- relocations.c ---- */

/* Adds the edges for the relocation at `index`, and for the next if the two are a pair. */
bool macho_read_relocation(struct macho_reader *reader, struct macho_section *section,
                           uint32_t index);

/* The edge for a relocation that is not part of a pair. Its offset counts from the section's start.
 */
bool macho_relocation_edge(struct macho_reader *reader, const struct macho_section *section,
                           struct relocation_info info, struct edge *edge);

/* Checks the relocation's type, form and indices, and that its field lies in the section. */
bool macho_check_relocation(struct macho_reader *reader, const struct macho_section *section,
                            struct relocation_info info);

/* As above, where nothing but a 64-bit UNSIGNED will do. */
bool macho_check_pointer(struct macho_reader *reader, const struct macho_section *section,
                         struct relocation_info info);

/* An error that gives every field of the relocation. Returns false. */
bool macho_fail_relocation(struct macho_reader *reader, const struct macho_section *section,
                           struct relocation_info info, const char *problem);

/* Whether the relocation after a SUBTRACTOR is the UNSIGNED that completes it. */
bool macho_check_pair(struct macho_reader *reader, const struct macho_section *section,
                      uint32_t index);

/* These take a relocation that was checked. The first gives the signed value in its field. */
int64_t macho_field(const uint8_t *content, struct relocation_info info);

/* What an UNSIGNED points at, among the link's symbols. */
bool macho_pointer_target(struct macho_reader *reader, const struct macho_section *section,
                          struct relocation_info info, struct macho_target *target);

/* What an UNSIGNED points at in this object, even if another object overrides its symbol. */
bool macho_pointer_place(struct macho_reader *reader, const struct macho_section *section,
                         struct relocation_info info, struct macho_place *place);

/* ---- eh_frame.c and compact_unwind.c, in this order ---- */

bool macho_read_eh_frame(struct macho_reader *reader);
bool macho_read_compact_unwind(struct macho_reader *reader);

#endif
