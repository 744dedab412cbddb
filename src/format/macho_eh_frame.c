/* Mach-O's __eh_frame holds the same records as ELF's, but its pointers to functions and LSDAs have
 * no relocations: they are finished PC-relative values, good for the object's own addresses. This
 * file parses the records just far enough to make those pointers edges. */
#include "base/radix_sort.h"
#include "format/eh_frame.h"
#include "format/macho_reader.h"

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
  uint8_t function_encoding, lsda_encoding;
};

struct parser {
  struct macho_reader *reader;
  struct macho_section *section;
  struct macho_section *last_target; /* the section that the last pointer led to, or NULL */
  uint32_t record;                   /* the offset of the one being parsed */
  VECTOR(struct cie) cies;           /* by offset */

  /* The relocations that are still to become edges, as offset << 32 | index, in order. */
  const uint64_t *next_relocation, *relocations_end;
};

static bool fail(struct parser *parser, const char *why) {
  return MACHO_FAIL(parser->reader, MALFORMED, "%s+0x%x: damaged unwind record: %s",
                    parser->section->name, parser->record, why);
}

/* ---- The few relocations that there are ---- */

/* Other assemblers and `ld -r` write pointers as differences of symbols. This works one out. */
static bool apply_pair(struct parser *parser, uint32_t index) {
  struct macho_reader *reader = parser->reader;
  struct macho_section *section = parser->section;
  if (!macho_check_pair(reader, section, index))
    return false;
  uint8_t *content = graph_edit_content(reader->graph, section->first_block);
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
    if (info.r_type != X86_64_RELOC_SUBTRACTOR)
      singles[count++] = (uint64_t)info.r_address << 32 | i;
    else if (!apply_pair(parser, i++))
      return false;
  }
  parser->next_relocation = singles;
  parser->relocations_end = singles + count;
  return radix_sort(arena, singles, count, 32);
}

/* Makes edges of the relocations up to `offset`, and says whether one is at it. */
static inline bool relocate_through(struct parser *parser, uint32_t offset, bool *is_relocated) {
  *is_relocated = false;
  while (parser->next_relocation < parser->relocations_end &&
         *parser->next_relocation >> 32 <= offset) {
    struct relocation_info info =
        macho_relocation(parser->section, (uint32_t)*parser->next_relocation++);
    *is_relocated = info.r_address == offset;
    if (!macho_read_relocation(parser->reader, parser->section, info))
      return false;
  }
  return true;
}

/* ---- Pointers ---- */

/* Zero for an encoding that no edge can write. */
static unsigned width_of(uint8_t encoding) {
  static const uint8_t widths[FORMAT_BITS + 1] = {
      [ABSPTR] = 8, [UDATA4] = 4, [UDATA8] = 8, [SDATA4] = 4, [SDATA8] = 8};
  return (encoding & BASE_BITS) > PCREL ? 0 : widths[encoding & FORMAT_BITS];
}

static inline bool skip(struct parser *parser, struct cursor *cursor, size_t size) {
  if (UNLIKELY(!range_fits(cursor->offset, size, cursor->bytes.size)))
    return fail(parser, "it is truncated");
  cursor->offset += size;
  return true;
}

/* Gives the pointer at the cursor an edge, and says which address of the object it holds. That is
 * UINT64_MAX if it is null or leads outside. */
__attribute__((always_inline)) static inline bool
read_pointer(struct parser *parser, struct cursor *cursor, uint8_t encoding, uint64_t *address) {
  struct macho_reader *reader = parser->reader;
  const struct macho_section *section = parser->section;
  uint32_t offset = (uint32_t)cursor->offset;
  unsigned width = width_of(encoding);
  bool is_relocated;
  *address = UINT64_MAX;
  if (UNLIKELY(!width))
    return fail(parser, "a pointer has an unknown encoding");
  if (!skip(parser, cursor, width) || !relocate_through(parser, offset, &is_relocated))
    return false;
  const uint8_t *field = section->content + offset;
  int64_t value = width == 8 ? (int64_t)load64(field) : (int32_t)load32(field);
  if (is_relocated || !value)
    return true;
  if (UNLIKELY(!(encoding & PCREL)))
    return fail(parser, "an absolute pointer has no relocation");

  struct macho_place place = {parser->last_target, section->address + offset + (uint64_t)value};
  if (!place.section || place.address - place.section->address >= place.section->size)
    place.section = parser->last_target = macho_section_at(reader, place.address);
  if (UNLIKELY(!place.section))
    return fail(parser, "a pointer leads outside every section");
  struct macho_target target;
  *address = place.address;
  return macho_target_at(reader, place, &target) &&
         macho_add_edge(reader->graph, section->first_block, offset,
                        width == 8 ? GRAFT_EDGE_DELTA64 : GRAFT_EDGE_DELTA32, target);
}

/* ---- Records ---- */

static bool read_augmentation(struct parser *parser, struct cursor *cursor, char letter,
                              struct cie *cie) {
  uint64_t personality;
  switch (letter) {
  case 'P':
    return read_pointer(parser, cursor, (uint8_t)cursor_unsigned(cursor, 1), &personality);
  case 'L':
    cie->lsda_encoding = (uint8_t)cursor_unsigned(cursor, 1);
    return true;
  case 'R':
    cie->function_encoding = (uint8_t)cursor_unsigned(cursor, 1);
    return true;
  case 'S': /* a signal frame */
    return true;
  default:
    return fail(parser, "its augmentation is unknown");
  }
}

static bool read_cie(struct parser *parser, struct cursor *cursor) {
  struct cie cie = {parser->record, ABSPTR, OMITTED};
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
                         : VECTOR_PUSH(parser->reader->graph->arena, &parser->cies, cie);
}

static const struct cie *find_cie(const struct parser *parser, uint32_t offset) {
  const struct cie *first = parser->cies.items;
  for (uint32_t count = parser->cies.count; count > 1; count -= count / 2)
    first += first[count / 2].offset <= offset ? count / 2 : 0;
  return first && first->offset == offset ? first : NULL;
}

/* An empty function at the end of its section has no address inside one. */
static bool is_empty_fde(const struct cursor *cursor, unsigned width) {
  uint32_t length;
  return width && bytes_read(cursor->bytes, cursor->offset + width, &length, sizeof length) &&
         length == 0;
}

static bool read_fde(struct parser *parser, struct cursor *cursor, uint32_t cie_offset) {
  struct macho_reader *reader = parser->reader;
  const struct cie *cie = find_cie(parser, cie_offset);
  if (UNLIKELY(!cie))
    return fail(parser, "it does not point at a CIE");
  unsigned width = width_of(cie->function_encoding);
  if (UNLIKELY(is_empty_fde(cursor, width)))
    return true;
  uint64_t address;
  if (!read_pointer(parser, cursor, cie->function_encoding, &address) ||
      !skip(parser, cursor, width) ||
      !VECTOR_PUSH(reader->graph->arena, &reader->described_functions, address))
    return false;
  /* The size of its augmentation comes first. */
  return cie->lsda_encoding == OMITTED || !cursor_uleb(cursor) ||
         read_pointer(parser, cursor, cie->lsda_encoding, &address);
}

static bool read_records(struct parser *parser) {
  const struct macho_section *section = parser->section;
  for (uint32_t length = 0; parser->record < section->size; parser->record += 4 + length) {
    uint32_t left = (uint32_t)section->size - parser->record;
    if (left < 4)
      return fail(parser, "it is truncated");
    length = load32(section->content + parser->record);
    if (length > left - 4 || (length && length < 4))
      return fail(parser, "it is truncated, or in the 64-bit form");
    if (!length) /* a terminator */
      continue;
    uint32_t id_offset = parser->record + 4;
    uint32_t id = load32(section->content + id_offset);
    struct cursor cursor = {{section->content, id_offset + length}, id_offset + 4, false};
    if (!(id ? read_fde(parser, &cursor, id_offset - id) : read_cie(parser, &cursor)))
      return false;
  }
  bool is_relocated;
  return relocate_through(parser, UINT32_MAX, &is_relocated);
}

bool macho_read_eh_frame(struct macho_reader *reader) {
  struct macho_section *section = reader->eh_frame;
  struct parser parser = {.reader = reader, .section = section};
  section->output = SECTION_EH_FRAME;
  return macho_cut_section(reader, section, NULL, 0) && sort_out_relocations(&parser) &&
         read_records(&parser) && eh_frame_split(reader->graph, section->first_block);
}
