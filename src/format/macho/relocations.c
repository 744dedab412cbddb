/* Mach-O relocations, turned into the edges that ELF uses.
 *
 * The addend is in the field, and what it means depends on r_extern:
 *
 *                 extern                         section-relative
 *   absolute      added to the symbol            the target's address in the object
 *   PC-relative   added to the symbol            that address, less the end of the field
 *
 * An instruction with no room for an addend has none, or gets one from an ADDEND just before its
 * relocation. The processor's table (machine.h) says which types are which.
 *
 * `a - b` is a SUBTRACTOR that names b, and then an UNSIGNED for the same field that names a. */
#include "format/macho/reader.h"

static unsigned width_of(struct relocation_info info) {
  return 1U << info.r_length;
}

/* Addends wrap, as addresses do. */
static int64_t plus(int64_t addend, uint64_t amount) {
  return (int64_t)((uint64_t)addend + amount);
}

bool macho_fail_relocation(struct macho_reader *reader, const struct macho_section *section,
                           struct relocation_info info, const char *problem) {
  const char *name = macho_type(reader, info)->name;
  bool is_refused = macho_type(reader, info)->refusal;
  graph_fail_in(reader->graph, is_refused ? GRAFT_ERROR_UNSUPPORTED : GRAFT_ERROR_MALFORMED,
                reader->object,
                "%s+0x%x: %s %s (r_type=%u r_pcrel=%u r_length=%u r_extern=%u r_symbolnum=%u",
                section->name, info.r_address, name ? name : "a relocation", problem, info.r_type,
                info.r_pcrel, info.r_length, info.r_extern, info.r_symbolnum);
  if (info.r_extern && info.r_symbolnum < reader->nlist_count)
    error_append(&reader->graph->error, " '%s'", macho_nlist_name(reader, info.r_symbolnum));
  return error_append(&reader->graph->error, ")");
}

/* NULL if there is nothing wrong. */
static inline const char *problem_with(const struct macho_reader *reader,
                                       const struct macho_section *section,
                                       struct relocation_info info) {
  const struct macho_relocation_type *type = macho_type(reader, info);
  if (UNLIKELY(!(type->forms & MACHO_FORM(info.r_pcrel, info.r_length, info.r_extern)))) {
    if (type->refusal)
      return type->refusal;
    return type->name ? "cannot have this form" : "has an unknown type";
  }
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
  if (info.r_type != MACHO_RELOC_UNSIGNED || info.r_length != 3)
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
    if (second.r_type == MACHO_RELOC_UNSIGNED && second.r_address == first.r_address &&
        second.r_length == first.r_length)
      return macho_check_relocation(reader, section, second);
  }
  const char *problem =
      arena_format(reader->graph->arena, "is not followed by an %s for the same field",
                   reader->machine->types[MACHO_RELOC_UNSIGNED].name);
  return problem && macho_fail_relocation(reader, section, first, problem);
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

static bool add_edge(graft_graph *graph, struct site site, unsigned kind,
                     struct macho_target target) {
  return graph_add_edge(graph, site.block,
                        (struct edge){site.offset, kind, target.symbol, target.addend});
}

/* Nothing in the symbol table says that an external is a thread-local: only its uses do. */
static void note_thread_local_use(struct symbol *symbol) {
  if (symbol->kind == GRAFT_SYMBOL_UNDEFINED)
    symbol->flags |= GRAFT_SYMBOL_THREAD_LOCAL;
}

bool macho_relocation_edge(struct macho_reader *reader, const struct macho_section *section,
                           struct relocation_info info, struct edge *edge) {
  const struct macho_relocation_type *type = macho_type(reader, info);
  const char *problem = problem_with(reader, section, info);
  unsigned kind = type->kinds[info.r_length];
  if (!problem && !kind)
    problem = "cannot stand alone";
  int64_t value = problem ? 0 : macho_field(section->content, info);
  uint64_t to_next_instruction = 0;
  if (type->traits & MACHO_NO_FIELD_ADDEND) {
    if (!problem && info.r_length == 2 && reader->machine->check_instruction)
      problem = reader->machine->check_instruction(info.r_type, (uint32_t)value, &kind);
    value = 0;
  } else if (info.r_pcrel) {
    to_next_instruction = width_of(info);
    if (!info.r_extern) {
      to_next_instruction += type->bytes_after;
      value = plus(value, section->address + info.r_address + to_next_instruction);
    }
  }
  if (UNLIKELY(problem)) {
    macho_fail_relocation(reader, section, info, problem);
    return false;
  }

  struct macho_target target;
  if (!find_target(reader, section, info, value, &target))
    return false;
  if (type->traits & MACHO_THREAD_LOCAL)
    note_thread_local_use(&reader->graph->symbols.items[target.symbol]);
  *edge =
      (struct edge){info.r_address, kind, target.symbol, plus(target.addend, -to_next_instruction)};
  return true;
}

static bool read_single(struct macho_reader *reader, struct macho_section *section,
                        struct relocation_info info, int64_t extra_addend) {
  struct site site;
  struct edge edge;
  if (!macho_relocation_edge(reader, section, info, &edge) ||
      !find_site(reader, section, info, &site))
    return false;
  edge.offset = site.offset;
  edge.addend = plus(edge.addend, (uint64_t)extra_addend);
  return graph_add_edge(reader->graph, site.block, edge);
}

/* An ADDEND has a signed 24-bit number where others have their symbol. */
static bool read_with_addend(struct macho_reader *reader, struct macho_section *section,
                             uint32_t index) {
  enum {
    SIGN_BIT = 1 << 23
  };
  struct relocation_info first = macho_relocation(section, index);
  if (!(macho_type(reader, first)->forms &
        MACHO_FORM(first.r_pcrel, first.r_length, first.r_extern)))
    return macho_fail_relocation(reader, section, first, "cannot have this form");
  if (index + 1 < section->relocation_count) {
    struct relocation_info second = macho_relocation(section, index + 1);
    if (second.r_address == first.r_address &&
        macho_type(reader, second)->traits & MACHO_TAKES_ADDEND)
      return read_single(reader, section, second,
                         (int64_t)(first.r_symbolnum ^ SIGN_BIT) - SIGN_BIT);
  }
  return macho_fail_relocation(reader, section, first,
                               "is not followed by a relocation of the same field that takes one");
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

static bool read_difference(struct macho_reader *reader, struct macho_section *section,
                            uint32_t index) {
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
    return add_edge(graph, site, is_wide ? GRAFT_EDGE_DELTA64 : GRAFT_EDGE_DELTA32, a);
  }
  if (!is_wide && is_beside(reader, a.symbol, site, &distance)) {
    b.addend = plus(a.addend, -distance);
    return add_edge(graph, site, GRAFT_EDGE_BACK_DELTA32, b);
  }
  return add_edge(graph, site, GRAFT_EDGE_SUBTRAHEND, b) &&
         add_edge(graph, site, is_wide ? GRAFT_EDGE_DIFFERENCE64 : GRAFT_EDGE_DIFFERENCE32, a);
}

bool macho_read_relocation(struct macho_reader *reader, struct macho_section *section,
                           uint32_t index) {
  struct relocation_info info = macho_relocation(section, index);
  unsigned traits = macho_type(reader, info)->traits;
  if (traits & MACHO_SUBTRACTOR)
    return read_difference(reader, section, index);
  if (traits & MACHO_ADDEND)
    return read_with_addend(reader, section, index);
  return read_single(reader, section, info, 0);
}
