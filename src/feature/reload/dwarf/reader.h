/* Reading the DWARF of one object, in versions 2 to 5, once its sections have been relocated.
 *
 * The tree of debugging information entries (DIEs) becomes one flat array that keeps only the
 * attributes which a reload needs. Nothing here reports bad input: debugging information that
 * cannot be read in full is treated as absent, and a reload then relies on the symbols alone. */
#ifndef GRAFT_FEATURE_RELOAD_DWARF_READER_H
#define GRAFT_FEATURE_RELOAD_DWARF_READER_H

#include "base/arena.h"

enum dwarf_tag {
  TAG_ARRAY_TYPE = 0x01,
  TAG_CLASS_TYPE = 0x02,
  TAG_ENUMERATION_TYPE = 0x04,
  TAG_FORMAL_PARAMETER = 0x05,
  TAG_LEXICAL_BLOCK = 0x0b,
  TAG_MEMBER = 0x0d,
  TAG_POINTER_TYPE = 0x0f,
  TAG_REFERENCE_TYPE = 0x10,
  TAG_COMPILE_UNIT = 0x11,
  TAG_STRUCTURE_TYPE = 0x13,
  TAG_SUBROUTINE_TYPE = 0x15,
  TAG_TYPEDEF = 0x16,
  TAG_UNION_TYPE = 0x17,
  TAG_UNSPECIFIED_PARAMETERS = 0x18,
  TAG_INHERITANCE = 0x1c,
  TAG_PTR_TO_MEMBER_TYPE = 0x1f,
  TAG_SUBRANGE_TYPE = 0x21,
  TAG_BASE_TYPE = 0x24,
  TAG_CONST_TYPE = 0x26,
  TAG_ENUMERATOR = 0x28,
  TAG_SUBPROGRAM = 0x2e,
  TAG_TEMPLATE_TYPE_PARAMETER = 0x2f,
  TAG_VARIABLE = 0x34,
  TAG_VOLATILE_TYPE = 0x35,
  TAG_RESTRICT_TYPE = 0x37,
  TAG_NAMESPACE = 0x39,
  TAG_RVALUE_REFERENCE_TYPE = 0x42,
  TAG_ATOMIC_TYPE = 0x47,
  TAG_GNU_TEMPLATE_PARAMETER_PACK = 0x4107,
};

/* Each of these may be empty. */
struct dwarf_sections {
  struct bytes info, abbrev, str, line_str, str_offsets, addr, line;
};

/* DIEs refer to each other by index. Index 0 is a blank DIE, which stands for none, or for void. */
struct die {
  const char *name;         /* may be NULL */
  const char *linkage_name; /* may be NULL */
  struct bytes location;    /* a variable's expression, unless it has a list of them */
  /* A function's address, a member's offset in bits, an enumerator's value or a base type's
   * encoding. */
  uint64_t value;
  uint64_t size;        /* in bytes; of a bit field, in bits; of a subrange, in elements */
  uint32_t offset;      /* in .debug_info */
  uint32_t parent;      /* always a lower index */
  uint32_t end;         /* the index after its last descendant */
  uint32_t type;        /* DW_AT_type */
  uint32_t origin;      /* DW_AT_abstract_origin or DW_AT_specification */
  uint32_t addr_base;   /* of its unit, in .debug_addr */
  uint32_t line;        /* of its declaration */
  uint32_t vtable_slot; /* of a virtual function, from 1 */
  uint16_t tag;
  bool is_declaration : 1;
  bool is_artificial : 1;
  bool is_external : 1;
  bool is_instance : 1; /* `origin` is an abstract origin */
  bool is_bit_field : 1;
  bool has_ranges : 1; /* in place of one address */
};

struct dwarf_info {
  struct dwarf_sections sections;
  VECTOR(struct die) dies; /* a parent, then its descendants */
  bool has_types;          /* false for -g1, and where types are in units of their own */
  bool hides_flags;        /* GCC did not record them, so it may be optimised all the same */
  bool is_optimised; /* by GCC's record of its flags, or by marks that only optimisers leave */
};

/* Fills info->dies from info->sections. False if they cannot be read, or with the arena's error. */
bool dwarf_read_dies(struct dwarf_info *info, struct arena *arena);

#define FOR_EACH_CHILD(child, info, index)                                                         \
  for (uint32_t child = (index) + 1; child < (info)->dies.items[index].end;                        \
       child = (info)->dies.items[child].end)

/* The DIE, with the names and the type that it leaves to its origins, and with their parent. */
struct die dwarf_complete_die(const struct dwarf_info *info, uint32_t index);

/* A stretch of static storage that holds a variable, or a piece of one. */
struct dwarf_piece {
  uint64_t address;
  uint64_t position; /* zero for the whole variable; otherwise the piece's offset in it, plus one */
  uint64_t encoding; /* a hash of a piece's size and of how to compute the value; zero if plain */
};

/* Walks a variable's location. Start with the cursor on die->location and *position zero. */
bool dwarf_next_piece(const struct dwarf_info *info, const struct die *die, struct cursor *cursor,
                      uint64_t *position, struct dwarf_piece *piece);

/* The code from `address` up to the next row comes from one line of one file. */
struct line_row {
  uint64_t address;
  uint32_t line; /* mixed with the file's number: good only for comparing */
};

typedef VECTOR(struct line_row) line_table;

/* Appends the rows of every program in .debug_line, sorted by address. It stops quietly at one that
 * it cannot read, and returns false only with the arena's error. */
bool dwarf_read_lines(struct bytes section, struct arena *arena, line_table *rows);

/* Zero if no row covers the address. */
uint32_t dwarf_line_at(const line_table *rows, uint64_t address);

/* Takes the next unit off a section, and returns the width of its offsets, or 0 if it is damaged.
 * The unit's cursor keeps the section's offsets, and ends where the unit does. */
unsigned dwarf_next_unit(struct cursor *section, struct cursor *unit);

#endif
