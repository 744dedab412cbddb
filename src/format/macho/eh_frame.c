/* Mach-O's __eh_frame holds the same records as ELF's, but its pointers to functions and LSDAs have
 * no relocations: they are finished PC-relative values, good for the object's own addresses. This
 * file parses the records just far enough to make those pointers edges, and hands each record
 * to the builder in graph/unwind.h. */
#include "base/radix_sort.h"
#include "format/macho/reader.h"

enum pointer_encoding {
  ABSPTR = 0x00,
  UDATA4 = 0x03,
  UDATA8 = 0x04,
  SDATA4 = 0x0b,
  SDATA8 = 0x0c,
  FORMAT_BITS = 0x0f,
  PCREL = 0x10,
  BASE_BITS = 0x70,
  OMITTED = 0xff,
};

struct cie {
  uint32_t offset;
  graft_symbol symbol;
  uint8_t function_encoding, lsda_encoding;
};

struct parser {
  struct macho_reader *reader;
  struct macho_section *section;
  struct macho_section *last_target; /* the section that the last pointer led to, or NULL */
  struct unwind_record record;       /* the one being parsed */
  uint8_t *copy;                     /* of the content, if it had to be changed */
  struct unwind_builder builder;
  VECTOR(struct cie) cies; /* by offset */

  /* The relocations that are still to become edges, as offset << 32 | index, in order. */
  const uint64_t *next_relocation, *relocations_end;
};

static bool fail(struct parser *parser, const char *why) {
  return MACHO_FAIL(parser->reader, MALFORMED, "%s+0x%x: damaged unwind record: %s",
                    parser->section->name, parser->record.input_offset, why);
}

/* ---- The few relocations that there are ---- */

/* Other assemblers and `ld -r` write pointers as differences of symbols. This works one out. */
static bool apply_pair(struct parser *parser, uint32_t index) {
  struct macho_reader *reader = parser->reader;
  struct macho_section *section = parser->section;
  if (!macho_check_pair(reader, section, index))
    return false;
  if (!parser->copy)
    parser->copy = arena_copy(reader->graph->arena, section->content, section->size);
  uint8_t *content = parser->copy;
  if (!content)
    return false;
  section->content = content;
  struct relocation_info info = macho_relocation(section, index);
  uint64_t value = (uint64_t)macho_field(content, info);
  for (uint32_t side = 0; side < 2; side++) {
    info = macho_relocation(section, index + side);
    if (!info.r_extern)
      continue;
    struct nlist entry = macho_nlist(reader, info.r_symbolnum);
    if ((entry.n_type & (N_STAB | N_TYPE)) != N_SECT)
      return macho_fail_relocation(reader, section, info, "must point into this object");
    value += side ? entry.n_value : -entry.n_value;
  }
  memcpy(content + info.r_address, &value, (size_t)1 << info.r_length);
  return true;
}

static bool sort_out_relocations(struct parser *parser) {
  struct arena *arena = parser->reader->graph->arena;
  const struct macho_section *section = parser->section;
  uint64_t *singles = arena_alloc(arena, section->relocation_count * sizeof *singles);
  if (!singles)
    return false;
  size_t count = 0;
  for (uint32_t i = 0; i < section->relocation_count; i++) {
    struct relocation_info info = macho_relocation(section, i);
    if (!(macho_type(parser->reader, info)->traits & MACHO_SUBTRACTOR))
      singles[count++] = (uint64_t)info.r_address << 32 | i;
    else if (!apply_pair(parser, i++))
      return false;
  }
  parser->next_relocation = singles;
  parser->relocations_end = singles + count;
  return radix_sort(arena, singles, count, 32);
}

static inline bool has_relocation_before(const struct parser *parser, uint64_t offset) {
  return UNLIKELY(parser->next_relocation < parser->relocations_end) &&
         *parser->next_relocation >> 32 < offset;
}

static struct relocation_info take_relocation(struct parser *parser) {
  return macho_relocation(parser->section, (uint32_t)*parser->next_relocation++);
}

/* Makes edges of the relocations before `offset`. */
__attribute__((noinline)) static bool make_edges_before(struct parser *parser, uint64_t offset) {
  while (has_relocation_before(parser, offset)) {
    struct relocation_info info = take_relocation(parser);
    uint32_t start = parser->record.input_offset;
    struct edge edge;
    if (info.r_address < start + FDE_FUNCTION_FIELD)
      return fail(parser, "a relocation lies in its header");
    if (!macho_relocation_edge(parser->reader, parser->section, info, &edge))
      return false;
    edge.offset -= start;
    if (!unwind_field_fits(parser->record, edge.offset, 1U << info.r_length))
      return macho_fail_relocation(parser->reader, parser->section, info,
                                   "has a field that crosses the end of its block");
    if (!unwind_add_edge(&parser->builder, edge))
      return false;
  }
  return true;
}

static inline bool relocate_before(struct parser *parser, uint64_t offset) {
  return !has_relocation_before(parser, offset) || make_edges_before(parser, offset);
}

/* ---- Pointers ---- */

/* Zero for an encoding that no edge can write. An unsigned distance cannot lead backwards. */
static unsigned width_of(uint8_t encoding) {
  static const uint8_t widths[FORMAT_BITS + 1] = {
      [ABSPTR] = 8, [UDATA4] = 4, [UDATA8] = 8, [SDATA4] = 4, [SDATA8] = 8};
  if ((encoding & BASE_BITS) > PCREL || (encoding & (BASE_BITS | FORMAT_BITS)) == (PCREL | UDATA4))
    return 0;
  return widths[encoding & FORMAT_BITS];
}

static inline bool skip(struct parser *parser, struct cursor *cursor, size_t size) {
  if (UNLIKELY(!range_fits(cursor->offset, size, cursor->bytes.size)))
    return fail(parser, "it is truncated");
  cursor->offset += size;
  return true;
}

/* The place that a pointer with no relocation leads to. It has no section if the pointer is null.
 */
static inline bool follow(struct parser *parser, uint32_t offset, uint8_t encoding,
                          struct macho_place *place) {
  const uint8_t *field = parser->section->content + offset;
  int64_t value = width_of(encoding) == 8 ? (int64_t)load64(field) : (int32_t)load32(field);
  *place = (struct macho_place){NULL, parser->section->address + offset + (uint64_t)value};
  if (!value)
    return true;
  if (UNLIKELY(!(encoding & PCREL)))
    return fail(parser, "an absolute pointer has no relocation");
  struct macho_section *last = parser->last_target;
  if (UNLIKELY(!last || place->address - last->address >= last->size))
    parser->last_target = macho_section_at(parser->reader, place->address);
  place->section = parser->last_target;
  return place->section || fail(parser, "a pointer leads outside every section");
}

static unsigned edge_kind_of(uint8_t encoding) {
  if (!(encoding & PCREL))
    return GRAFT_EDGE_POINTER64;
  return width_of(encoding) == 8 ? GRAFT_EDGE_DELTA64 : GRAFT_EDGE_DELTA32;
}

/* Gives a pointer to a personality or an LSDA an edge, from its relocation if it has one. */
static bool read_pointer(struct parser *parser, struct cursor *cursor, uint8_t encoding) {
  uint32_t offset = (uint32_t)cursor->offset;
  if (!width_of(encoding))
    return fail(parser, "a pointer has an unknown encoding");
  if (!skip(parser, cursor, width_of(encoding)) || !relocate_before(parser, offset))
    return false;
  if (has_relocation_before(parser, offset + 1))
    return true;
  struct macho_place place;
  struct macho_target target;
  if (!follow(parser, offset, encoding, &place))
    return false;
  if (!place.section)
    return true;
  return macho_target_at(parser->reader, place, &target) &&
         unwind_add_edge(&parser->builder,
                         (struct edge){offset - parser->record.input_offset, edge_kind_of(encoding),
                                       target.symbol, target.addend});
}

/* ---- Records ---- */

static bool read_augmentation(struct parser *parser, struct cursor *cursor, char letter,
                              struct cie *cie) {
  switch (letter) {
  case 'P':
    return read_pointer(parser, cursor, (uint8_t)cursor_unsigned(cursor, 1));
  case 'L':
    cie->lsda_encoding = (uint8_t)cursor_unsigned(cursor, 1);
    return true;
  case 'R':
    cie->function_encoding = (uint8_t)cursor_unsigned(cursor, 1);
    return true;
  case 'S': /* a signal frame */
  case 'B': /* return addresses are signed with the B key */
  case 'G': /* the stack is tagged */
    return true;
  default:
    return fail(parser, "its augmentation is unknown");
  }
}

static bool read_cie(struct parser *parser, struct cursor *cursor) {
  graft_graph *graph = parser->reader->graph;
  struct cie cie = {parser->record.input_offset, unwind_add_cie(&parser->builder, parser->record),
                    ABSPTR, OMITTED};
  if (cie.symbol == GRAFT_NONE)
    return false;
  uint64_t version = cursor_unsigned(cursor, 1);
  const char *augmentation = cursor_string(cursor);
  if ((version != 1 && version != 3) || (*augmentation && *augmentation != 'z'))
    return fail(parser, "its version or augmentation is unknown");
  cursor_uleb(cursor); /* the factors for code and data offsets, and the return address column */
  cursor_sleb(cursor);
  (void)(version == 1 ? cursor_unsigned(cursor, 1) : cursor_uleb(cursor));
  if (*augmentation) {
    cursor_uleb(cursor); /* the size of what follows */
    for (const char *letter = augmentation + 1; *letter; letter++)
      if (!read_augmentation(parser, cursor, *letter, &cie))
        return false;
  }
  return cursor->overrun ? fail(parser, "it is truncated")
                         : VECTOR_PUSH(graph->arena, &parser->cies, cie);
}

static const struct cie *find_cie(const struct parser *parser, uint32_t offset) {
  const struct cie *first = parser->cies.items;
  for (uint32_t count = parser->cies.count; count > 1; count -= count / 2)
    first += first[count / 2].offset <= offset ? count / 2 : 0;
  return first && first->offset == offset ? first : NULL;
}

static inline bool find_function(struct parser *parser, uint8_t encoding,
                                 struct macho_place *place) {
  uint32_t offset = parser->record.input_offset + FDE_FUNCTION_FIELD;
  if (!has_relocation_before(parser, offset + 1))
    return follow(parser, offset, encoding, place) &&
           (place->section || fail(parser, "it points at no function"));
  struct relocation_info info = take_relocation(parser);
  if (info.r_address != offset || encoding != ABSPTR)
    return fail(parser, "its function's relocation does not suit its encoding");
  return macho_check_pointer(parser->reader, parser->section, info) &&
         macho_pointer_place(parser->reader, parser->section, info, place);
}

static inline bool read_fde(struct parser *parser, struct cursor *cursor, uint32_t cie_offset) {
  struct macho_reader *reader = parser->reader;
  graft_graph *graph = reader->graph;
  const struct cie *cie = find_cie(parser, cie_offset);
  unsigned width = cie ? width_of(cie->function_encoding) : 0;
  if (UNLIKELY(!width))
    return fail(parser, cie ? "a pointer has an unknown encoding" : "it does not point at a CIE");
  if (!skip(parser, cursor, 2 * (size_t)width))
    return false;
  uint32_t length = load32(cursor->bytes.data + cursor->offset - width);
  /* Drop the FDE of an empty function: a search by address could find it instead of the next one's.
   */
  if (UNLIKELY(!length)) {
    while (has_relocation_before(parser, cursor->bytes.size))
      parser->next_relocation++;
    return true;
  }

  struct macho_place place = {0};
  struct macho_target function;
  if (!find_function(parser, cie->function_encoding, &place) ||
      !macho_target_at(reader, place, &function) || !macho_note_function(reader, place, length) ||
      !VECTOR_PUSH(graph->arena, &reader->described_functions, place.address))
    return false;
  struct edge start = {0, edge_kind_of(cie->function_encoding), function.symbol, function.addend};
  if (!unwind_add_fde(&parser->builder, parser->record, cie->symbol, start))
    return false;
  /* The size of its augmentation comes first. */
  return cie->lsda_encoding == OMITTED || !cursor_uleb(cursor) ||
         read_pointer(parser, cursor, cie->lsda_encoding);
}

static bool read_records(struct parser *parser) {
  const struct macho_section *section = parser->section;
  const graft_graph *graph = parser->reader->graph;
  for (uint32_t offset = 0, length; offset < section->size; offset += 4 + length) {
    uint32_t left = (uint32_t)section->size - offset;
    parser->record.input_offset = offset;
    if (left < 4)
      return fail(parser, "it is truncated");
    length = load32(section->content + offset);
    if (length > left - 4 || (length && length < 4))
      return fail(parser, "it is truncated, or in the 64-bit form");
    if (!length) /* a terminator */
      continue;
    parser->record.bytes = section->content + offset;
    parser->record.size = 4 + length;
    graph_prefetch_ahead(graph, parser->record.bytes);
    graph_prefetch_ahead(graph, graph->blocks.items + graph->blocks.count);
    uint32_t id_offset = offset + FDE_CIE_FIELD;
    uint32_t id = load32(section->content + id_offset);
    struct cursor cursor = {{section->content, id_offset + length}, id_offset + 4, false};
    if (!(id ? read_fde(parser, &cursor, id_offset - id) : read_cie(parser, &cursor)) ||
        !relocate_before(parser, cursor.bytes.size))
      return false;
  }
  return parser->next_relocation == parser->relocations_end ||
         fail(parser, "a relocation lies outside every record");
}

bool macho_read_eh_frame(struct macho_reader *reader) {
  struct macho_section *section = reader->eh_frame;
  struct parser parser = {.reader = reader, .section = section};
  unwind_start(&parser.builder, reader->graph, reader->object, section->name,
               (uint32_t)(section - reader->sections) + 1);
  return sort_out_relocations(&parser) && read_records(&parser);
}
