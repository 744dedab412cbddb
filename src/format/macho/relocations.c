/* Mach-O relocations, turned into the edges that ELF uses.
 *
 * The addend is in the field, and what it means depends on r_extern:
 *
 *                 extern                         section-relative
 *   absolute      added to the symbol            the target's address in the object
 *   PC-relative   added to the symbol            that address, less the end of the field
 *
 * SIGNED_1, 2 and 4 say that so many bytes of the instruction follow the field. The addend allows
 * for them already; they matter only for telling which block a section-relative target is in.
 *
 * `a - b` is a SUBTRACTOR that names b, and then an UNSIGNED for the same field that names a. */
#include "format/macho/reader.h"

/* A relocation's r_pcrel, r_length and r_extern, as one bit in a set. */
#define FORM(pcrel, length, is_extern) (1U << ((pcrel) | (length) << 1 | (is_extern) << 3))
#define ANY_TARGET(pcrel, length) (FORM(pcrel, length, 0) | FORM(pcrel, length, 1))

static const struct relocation_rule {
  const char *name;
  uint16_t forms; /* those that are allowed */
  uint8_t bytes_after;
} rules[16] = {
    [X86_64_RELOC_UNSIGNED] = {"X86_64_RELOC_UNSIGNED", ANY_TARGET(0, 2) | ANY_TARGET(0, 3), 0},
    [X86_64_RELOC_SUBTRACTOR] = {"X86_64_RELOC_SUBTRACTOR", ANY_TARGET(0, 2) | ANY_TARGET(0, 3), 0},
    [X86_64_RELOC_SIGNED] = {"X86_64_RELOC_SIGNED", ANY_TARGET(1, 2), 0},
    [X86_64_RELOC_SIGNED_1] = {"X86_64_RELOC_SIGNED_1", ANY_TARGET(1, 2), 1},
    [X86_64_RELOC_SIGNED_2] = {"X86_64_RELOC_SIGNED_2", ANY_TARGET(1, 2), 2},
    [X86_64_RELOC_SIGNED_4] = {"X86_64_RELOC_SIGNED_4", ANY_TARGET(1, 2), 4},
    [X86_64_RELOC_BRANCH] = {"X86_64_RELOC_BRANCH", ANY_TARGET(1, 0) | ANY_TARGET(1, 2), 0},
    [X86_64_RELOC_GOT_LOAD] = {"X86_64_RELOC_GOT_LOAD", FORM(1, 2, 1), 0},
    [X86_64_RELOC_GOT] = {"X86_64_RELOC_GOT", FORM(1, 2, 1), 0},
    [X86_64_RELOC_TLV] = {"X86_64_RELOC_TLV", FORM(1, 2, 1), 0},
};

static unsigned width_of(struct relocation_info info) {
  return 1U << info.r_length;
}

/* Addends wrap, as addresses do. */
static int64_t plus(int64_t addend, uint64_t amount) {
  return (int64_t)((uint64_t)addend + amount);
}

bool macho_fail_relocation(struct macho_reader *reader, const struct macho_section *section,
                           struct relocation_info info, const char *problem) {
  const char *name = rules[info.r_type].name;
  (void)MACHO_FAIL(reader, MALFORMED,
                   "%s+0x%x: %s %s (r_type=%u r_pcrel=%u r_length=%u r_extern=%u r_symbolnum=%u",
                   section->name, info.r_address, name ? name : "a relocation", problem,
                   info.r_type, info.r_pcrel, info.r_length, info.r_extern, info.r_symbolnum);
  if (info.r_extern && info.r_symbolnum < reader->nlist_count)
    error_append(&reader->graph->error, " '%s'", macho_nlist_name(reader, info.r_symbolnum));
  return error_append(&reader->graph->error, ")");
}

/* NULL if there is nothing wrong. */
static inline const char *problem_with(const struct macho_reader *reader,
                                       const struct macho_section *section,
                                       struct relocation_info info) {
  const struct relocation_rule *rule = &rules[info.r_type];
  if (UNLIKELY(!(rule->forms & FORM(info.r_pcrel, info.r_length, info.r_extern))))
    return rule->name ? "cannot have this form" : "has an unknown type";
  if (UNLIKELY((uint64_t)info.r_address + width_of(info) > section->size))
    return "lies outside its section";
  if (info.r_extern)
    return info.r_symbolnum < reader->nlist_count ? NULL : "names no symbol";
  return macho_section(reader, info.r_symbolnum) ? NULL : "names no section";
}

bool macho_check_relocation(struct macho_reader *reader, const struct macho_section *section,
                            struct relocation_info info) {
  const char *problem = problem_with(reader, section, info);
  return !problem || macho_fail_relocation(reader, section, info, problem);
}

bool macho_check_pointer(struct macho_reader *reader, const struct macho_section *section,
                         struct relocation_info info) {
  if (info.r_type != X86_64_RELOC_UNSIGNED || info.r_length != 3)
    return macho_fail_relocation(reader, section, info, "is not a 64-bit pointer");
  return macho_check_relocation(reader, section, info);
}

bool macho_check_pair(struct macho_reader *reader, const struct macho_section *section,
                      uint32_t index) {
  struct relocation_info first = macho_relocation(section, index);
  if (!macho_check_relocation(reader, section, first))
    return false;
  if (index + 1 < section->relocation_count) {
    struct relocation_info second = macho_relocation(section, index + 1);
    if (second.r_type == X86_64_RELOC_UNSIGNED && second.r_address == first.r_address &&
        second.r_length == first.r_length)
      return macho_check_relocation(reader, section, second);
  }
  return macho_fail_relocation(reader, section, first,
                               "is not followed by an X86_64_RELOC_UNSIGNED for the same field");
}

int64_t macho_field(const uint8_t *content, struct relocation_info info) {
  const uint8_t *field = content + info.r_address;
  if (LIKELY(info.r_length == 2))
    return (int32_t)load32(field);
  return info.r_length == 3 ? (int64_t)load64(field) : (int8_t)*field;
}

/* The relocation's symbol plus `value` or, if it names a section, the address `value` in it. */
static inline bool find_target(struct macho_reader *reader, const struct macho_section *section,
                               struct relocation_info info, int64_t value,
                               struct macho_target *target) {
  if (LIKELY(info.r_extern)) {
    *target = (struct macho_target){reader->symbols[info.r_symbolnum], value};
    if (LIKELY(target->symbol != GRAFT_NONE))
      return true;
  } else {
    struct macho_place place = {&reader->sections[info.r_symbolnum - 1], (uint64_t)value};
    if (place.section->role == MACHO_LINKED)
      return macho_target_at(reader, place, target);
  }
  macho_fail_relocation(reader, section, info, "refers to something that is not linked");
  return false;
}

bool macho_pointer_target(struct macho_reader *reader, const struct macho_section *section,
                          struct relocation_info info, struct macho_target *target) {
  return find_target(reader, section, info, macho_field(section->content, info), target);
}

bool macho_pointer_place(struct macho_reader *reader, const struct macho_section *section,
                         struct relocation_info info, struct macho_place *place) {
  uint32_t number = info.r_symbolnum;
  place->address = (uint64_t)macho_field(section->content, info);
  if (info.r_extern) {
    struct nlist entry = macho_nlist(reader, info.r_symbolnum);
    number = (entry.n_type & (N_STAB | N_TYPE)) == N_SECT ? entry.n_sect : 0;
    place->address += entry.n_value;
  }
  place->section = macho_section(reader, number);
  if (place->section && place->section->role == MACHO_LINKED &&
      place->address - place->section->address <= place->section->size)
    return true;
  macho_fail_relocation(reader, section, info, "must point into this object");
  return false;
}

/* ---- Edges ---- */

/* Where a relocation's field is in the graph. */
struct site {
  graft_block block;
  uint32_t offset;
};

static inline bool find_site(struct macho_reader *reader, struct macho_section *section,
                             struct relocation_info info, struct site *site) {
  uint32_t index = macho_find_piece(section, info.r_address);
  const struct macho_piece *piece = &section->pieces[index];
  *site = (struct site){section->first_block + index, info.r_address - (uint32_t)piece->start};
  return LIKELY((uint64_t)info.r_address + width_of(info) <= piece[1].start) ||
         macho_fail_relocation(reader, section, info,
                               "has a field that crosses the end of its block");
}

static inline unsigned edge_kind_of(struct relocation_info info) {
  switch (info.r_type) {
  case X86_64_RELOC_UNSIGNED:
    return info.r_length == 3 ? GRAFT_EDGE_POINTER64 : GRAFT_EDGE_POINTER32;
  case X86_64_RELOC_BRANCH:
    return info.r_length == 2 ? GRAFT_X86_BRANCH32 : GRAFT_EDGE_DELTA8;
  case X86_64_RELOC_GOT_LOAD:
    return GRAFT_X86_GOT_LOAD32;
  case X86_64_RELOC_GOT:
    return GRAFT_X86_GOT_DELTA32;
  case X86_64_RELOC_TLV:
    return GRAFT_X86_TLV_LOAD32;
  default:
    return GRAFT_EDGE_DELTA32;
  }
}

/* Nothing in the symbol table says that an external is a thread-local: only its uses do. */
static void note_thread_local_use(struct symbol *symbol) {
  if (symbol->kind == GRAFT_SYMBOL_UNDEFINED)
    symbol->flags |= GRAFT_SYMBOL_THREAD_LOCAL;
}

bool macho_read_relocation(struct macho_reader *reader, struct macho_section *section,
                           struct relocation_info info) {
  struct site site;
  struct macho_target target;
  const char *problem = problem_with(reader, section, info);
  if (UNLIKELY(problem))
    return macho_fail_relocation(reader, section, info, problem);
  if (!find_site(reader, section, info, &site))
    return false;

  int64_t value = macho_field(section->content, info);
  uint64_t to_next_instruction = info.r_pcrel ? width_of(info) : 0;
  if (info.r_pcrel && !info.r_extern) {
    to_next_instruction += rules[info.r_type].bytes_after;
    value = plus(value, section->address + info.r_address + to_next_instruction);
  }
  if (!find_target(reader, section, info, value, &target))
    return false;
  if (info.r_type == X86_64_RELOC_TLV)
    note_thread_local_use(&reader->graph->symbols.items[target.symbol]);
  target.addend = plus(target.addend, -to_next_instruction);
  return macho_add_edge(reader->graph, site.block, site.offset, edge_kind_of(info), target);
}

/* The two sides of `a - b`, with the whole addend in `a`. The field holds one number, so where b is
 * a section nothing says which address in it was meant. Assemblers name a section only for a label
 * that comes before its first symbol, so its first block stands for it. */
static bool find_operands(struct macho_reader *reader, const struct macho_section *section,
                          uint32_t index, struct macho_target *a, struct macho_target *b) {
  struct relocation_info minus = macho_relocation(section, index);
  struct relocation_info from = macho_relocation(section, index + 1);
  int64_t field = macho_field(section->content, from);
  if (minus.r_extern)
    return find_target(reader, section, minus, 0, b) &&
           find_target(reader, section, from, field, a);

  uint64_t b_start = reader->sections[minus.r_symbolnum - 1].address;
  uint64_t a_start = from.r_extern ? 0 : reader->sections[from.r_symbolnum - 1].address;
  if (!find_target(reader, section, minus, (int64_t)b_start, b) ||
      !find_target(reader, section, from, (int64_t)a_start, a))
    return false;
  a->addend = plus(field, b_start - a_start);
  return true;
}

/* Whether the symbol is in the site's block for as long as that block is of any use. If so,
 * *distance is from the symbol to the field. */
static bool is_beside(const struct macho_reader *reader, graft_symbol index, struct site site,
                      uint64_t *distance) {
  const struct symbol *symbol = &reader->graph->symbols.items[index];
  *distance = site.offset - symbol->value;
  return symbol->kind == GRAFT_SYMBOL_DEFINED && symbol->place == site.block &&
         (reader->has_subsections || !(symbol->flags & GRAFT_SYMBOL_WEAK));
}

bool macho_read_pair(struct macho_reader *reader, struct macho_section *section, uint32_t index) {
  graft_graph *graph = reader->graph;
  struct relocation_info info = macho_relocation(section, index);
  struct macho_target a;
  struct macho_target b;
  struct site site;
  if (!macho_check_pair(reader, section, index) || !find_site(reader, section, info, &site) ||
      !find_operands(reader, section, index, &a, &b))
    return false;

  bool is_wide = info.r_length == 3;
  uint64_t distance;
  if (is_beside(reader, b.symbol, site, &distance)) {
    a.addend = plus(a.addend, distance);
    return macho_add_edge(graph, site.block, site.offset,
                          is_wide ? GRAFT_EDGE_DELTA64 : GRAFT_EDGE_DELTA32, a);
  }
  if (!is_wide && is_beside(reader, a.symbol, site, &distance)) {
    b.addend = plus(a.addend, -distance);
    return macho_add_edge(graph, site.block, site.offset, GRAFT_EDGE_BACK_DELTA32, b);
  }
  return macho_add_edge(graph, site.block, site.offset, GRAFT_EDGE_SUBTRAHEND, b) &&
         macho_add_edge(graph, site.block, site.offset,
                        is_wide ? GRAFT_EDGE_DIFFERENCE64 : GRAFT_EDGE_DIFFERENCE32, a);
}
