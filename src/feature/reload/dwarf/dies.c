/* Reading .debug_info into an array of DIEs. Section 7.5 of the DWARF 5 standard has the format. */
#include "feature/reload/dwarf/reader.h"

enum {
  MOST_ATTRIBUTES = 64, /* of one DIE. Some take no bytes, so this keeps the time linear. */
  MOST_ORIGINS = 4,     /* an instance, its abstract function, and that one's declaration */
};

enum attribute {
  AT_LOCATION = 0x02,
  AT_NAME = 0x03,
  AT_BYTE_SIZE = 0x0b,
  AT_BIT_OFFSET = 0x0c,
  AT_BIT_SIZE = 0x0d,
  AT_LOW_PC = 0x11,
  AT_CONST_VALUE = 0x1c,
  AT_PRODUCER = 0x25,
  AT_UPPER_BOUND = 0x2f,
  AT_ABSTRACT_ORIGIN = 0x31,
  AT_ARTIFICIAL = 0x34,
  AT_COUNT = 0x37,
  AT_DATA_MEMBER_LOCATION = 0x38,
  AT_DECL_LINE = 0x3b,
  AT_DECLARATION = 0x3c,
  AT_ENCODING = 0x3e,
  AT_EXTERNAL = 0x3f,
  AT_SPECIFICATION = 0x47,
  AT_TYPE = 0x49,
  AT_VTABLE_ELEM_LOCATION = 0x4d,
  AT_RANGES = 0x55,
  AT_DATA_BIT_OFFSET = 0x6b,
  AT_LINKAGE_NAME = 0x6e,
  AT_STR_OFFSETS_BASE = 0x72,
  AT_ADDR_BASE = 0x73,
  AT_CALL_ALL_CALLS = 0x7a,
  AT_MIPS_LINKAGE_NAME = 0x2007,
  AT_GNU_ALL_CALL_SITES = 0x2117,
};

enum {
  FORM_INDIRECT = 0x16,
  FORM_IMPLICIT_CONST = 0x21,
};

/* What the number that a form starts with means. */
enum meaning {
  UNKNOWN_FORM,
  NUMBER,
  BLOCK_LENGTH,
  INLINE_STRING,
  STRING_OFFSET,
  LINE_STRING_OFFSET,
  STRING_INDEX,
  ADDRESS_INDEX,
  UNIT_REFERENCE,
  SECTION_REFERENCE,
  SIGNATURE,
  LIST,
};

/* Beside widths in bytes. */
enum {
  ULEB = 100,
  SLEB,
  OFFSET,
  FLAG_PRESENT,
  DATA16,
};

/* By DW_FORM number. Those for supplementary files are left unknown. */
static const struct {
  uint8_t width, meaning;
} forms[] = {
    [0x01] = {8, NUMBER},                  /* addr */
    [0x03] = {2, BLOCK_LENGTH},            /* block2 */
    [0x04] = {4, BLOCK_LENGTH},            /* block4 */
    [0x05] = {2, NUMBER},                  /* data2 */
    [0x06] = {4, NUMBER},                  /* data4 */
    [0x07] = {8, NUMBER},                  /* data8 */
    [0x08] = {0, INLINE_STRING},           /* string */
    [0x09] = {ULEB, BLOCK_LENGTH},         /* block */
    [0x0a] = {1, BLOCK_LENGTH},            /* block1 */
    [0x0b] = {1, NUMBER},                  /* data1 */
    [0x0c] = {1, NUMBER},                  /* flag */
    [0x0d] = {SLEB, NUMBER},               /* sdata */
    [0x0e] = {OFFSET, STRING_OFFSET},      /* strp */
    [0x0f] = {ULEB, NUMBER},               /* udata */
    [0x10] = {OFFSET, SECTION_REFERENCE},  /* ref_addr */
    [0x11] = {1, UNIT_REFERENCE},          /* ref1 */
    [0x12] = {2, UNIT_REFERENCE},          /* ref2 */
    [0x13] = {4, UNIT_REFERENCE},          /* ref4 */
    [0x14] = {8, UNIT_REFERENCE},          /* ref8 */
    [0x15] = {ULEB, UNIT_REFERENCE},       /* ref_udata */
    [0x17] = {OFFSET, LIST},               /* sec_offset */
    [0x18] = {ULEB, BLOCK_LENGTH},         /* exprloc */
    [0x19] = {FLAG_PRESENT, NUMBER},       /* flag_present */
    [0x1a] = {ULEB, STRING_INDEX},         /* strx */
    [0x1b] = {ULEB, ADDRESS_INDEX},        /* addrx */
    [0x1e] = {DATA16, NUMBER},             /* data16 */
    [0x1f] = {OFFSET, LINE_STRING_OFFSET}, /* line_strp */
    [0x20] = {8, SIGNATURE},               /* ref_sig8 */
    [FORM_IMPLICIT_CONST] = {0, NUMBER},
    [0x22] = {ULEB, LIST},       /* loclistx */
    [0x23] = {ULEB, LIST},       /* rnglistx */
    [0x25] = {1, STRING_INDEX},  /* strx1 */
    [0x26] = {2, STRING_INDEX},  /* strx2 */
    [0x27] = {3, STRING_INDEX},  /* strx3 */
    [0x28] = {4, STRING_INDEX},  /* strx4 */
    [0x29] = {1, ADDRESS_INDEX}, /* addrx1 */
    [0x2a] = {2, ADDRESS_INDEX}, /* addrx2 */
    [0x2b] = {3, ADDRESS_INDEX}, /* addrx3 */
    [0x2c] = {4, ADDRESS_INDEX}, /* addrx4 */
};

struct attribute_spec {
  uint64_t constant; /* for FORM_IMPLICIT_CONST */
  uint32_t name, form;
};

struct abbreviation {
  uint32_t first_spec, spec_count;
  uint16_t tag; /* zero if no abbreviation has this code */
  bool has_children;
};

struct value {
  uint64_t number;
  const char *string;
  struct bytes block;
  uint8_t meaning;
};

struct reader {
  struct dwarf_info *info;
  struct arena *arena;
  VECTOR(struct abbreviation) abbreviations; /* by code */
  VECTOR(struct attribute_spec) specs;
  uint64_t abbrev_offset;    /* that those came from */
  uint64_t abbrev_allowance; /* units could otherwise share a long table in turns */
  bool has_signatures, is_from_gcc;

  struct cursor unit;
  uint64_t unit_start, str_offsets_base;
  uint32_t addr_base;
  unsigned version, offset_width;
};

/* ---- Abbreviations ---- */

static bool read_specs(struct reader *reader, struct cursor *cursor) {
  for (unsigned count = 0; count <= MOST_ATTRIBUTES; count++) {
    struct attribute_spec spec = {.name = (uint32_t)cursor_uleb(cursor)};
    spec.form = (uint32_t)cursor_uleb(cursor);
    if (!spec.name && !spec.form)
      return !cursor->overrun;
    if (spec.form == FORM_IMPLICIT_CONST)
      spec.constant = (uint64_t)cursor_sleb(cursor);
    if (!VECTOR_PUSH(reader->arena, &reader->specs, spec))
      return false;
  }
  return false;
}

static bool read_abbreviations(struct reader *reader, uint64_t offset) {
  if (reader->abbreviations.count && offset == reader->abbrev_offset)
    return true;
  struct cursor cursor = {reader->info->sections.abbrev, .offset = offset};
  reader->abbrev_offset = offset;
  reader->abbreviations.count = reader->specs.count = 0;
  for (uint64_t code; (code = cursor_uleb(&cursor));) {
    struct abbreviation abbreviation = {reader->specs.count, .tag = (uint16_t)cursor_uleb(&cursor)};
    abbreviation.has_children = cursor_unsigned(&cursor, 1);
    if (code > cursor.bytes.size || !read_specs(reader, &cursor))
      return false;
    abbreviation.spec_count = reader->specs.count - abbreviation.first_spec;
    while (reader->abbreviations.count <= code)
      if (!VECTOR_PUSH(reader->arena, &reader->abbreviations, (struct abbreviation){0}))
        return false;
    reader->abbreviations.items[code] = abbreviation;
  }
  uint64_t cost = cursor.offset - offset + reader->abbreviations.count;
  if (cursor.overrun || cost > reader->abbrev_allowance)
    return false;
  reader->abbrev_allowance -= cost;
  return true;
}

/* ---- Attributes ---- */

static uint64_t read_number(struct reader *reader, unsigned width) {
  struct cursor *cursor = &reader->unit;
  switch (width) {
  case 0:
    return 0;
  case ULEB:
    return cursor_uleb(cursor);
  case SLEB:
    return (uint64_t)cursor_sleb(cursor);
  case OFFSET:
    return cursor_unsigned(cursor, reader->offset_width);
  case FLAG_PRESENT:
    return 1;
  case DATA16: {
    uint64_t low = cursor_unsigned(cursor, 8);
    return low ^ cursor_unsigned(cursor, 8);
  }
  default:
    return cursor_unsigned(cursor, width);
  }
}

/* The string sections have been checked to end with a NUL. */
static const char *string_at(struct bytes section, uint64_t offset) {
  return offset < section.size ? (const char *)section.data + offset : NULL;
}

static uint64_t table_entry(struct bytes table, uint64_t base, uint64_t index, unsigned width) {
  return cursor_unsigned(&(struct cursor){table, .offset = base + index * width}, width);
}

static bool read_value(struct reader *reader, struct attribute_spec spec, struct value *value) {
  const struct dwarf_sections *sections = &reader->info->sections;
  struct cursor *cursor = &reader->unit;
  uint64_t form = spec.form == FORM_INDIRECT ? cursor_uleb(cursor) : spec.form;
  if (form >= COUNT_OF(forms))
    return false;
  bool is_old_reference = reader->version == 2 && forms[form].meaning == SECTION_REFERENCE;
  uint64_t number = spec.constant + read_number(reader, is_old_reference ? 8 : forms[form].width);
  *value = (struct value){number, .meaning = forms[form].meaning};
  switch (value->meaning) {
  case UNKNOWN_FORM:
    return false;
  case BLOCK_LENGTH:
    if (!bytes_slice(cursor->bytes, cursor->offset, number, &value->block))
      return false;
    cursor->offset += number;
    break;
  case INLINE_STRING:
    value->string = cursor_string(cursor);
    break;
  case STRING_INDEX:
    number =
        table_entry(sections->str_offsets, reader->str_offsets_base, number, reader->offset_width);
    value->string = string_at(sections->str, number);
    break;
  case STRING_OFFSET:
    value->string = string_at(sections->str, number);
    break;
  case LINE_STRING_OFFSET:
    value->string = string_at(sections->line_str, number);
    break;
  case ADDRESS_INDEX:
    value->number = table_entry(sections->addr, reader->addr_base, number, 8);
    break;
  case UNIT_REFERENCE:
    value->number += reader->unit_start;
    break;
  case SIGNATURE:
    reader->has_signatures = true;
    value->number = 0;
    break;
  }
  return !cursor->overrun;
}

/* The value, or else the operand of its expression if that is just DW_OP_constu or
 * DW_OP_plus_uconst. That is how vtable slots are written, and members' offsets in DWARF 2. */
static uint64_t constant_of(const struct value *value) {
  enum {
    OP_CONSTU = 0x10,
    OP_PLUS_UCONST = 0x23
  };
  struct cursor cursor = {.bytes = value->block};
  if (value->meaning != BLOCK_LENGTH)
    return value->number;
  uint64_t operation = cursor_unsigned(&cursor, 1);
  return operation == OP_CONSTU || operation == OP_PLUS_UCONST ? cursor_uleb(&cursor) : 0;
}

/* GCC lists its flags, of which the last -O counts. */
static void note_producer(struct reader *reader, const char *producer) {
  enum {
    LONGEST_PRODUCER = 4096
  };
  char level = '0';
  reader->is_from_gcc = strncmp(producer, "GNU ", 4) == 0;
  for (size_t i = 0; reader->is_from_gcc && i < LONGEST_PRODUCER && producer[i]; i++)
    if (strncmp(producer + i, " -O", 3) == 0)
      level = producer[i + 3];
  reader->info->is_optimised |= level != '0';
  reader->info->hides_flags |=
      reader->is_from_gcc && !memmem(producer, strnlen(producer, LONGEST_PRODUCER), " -", 2);
}

/* Before DWARF 5 a bit field may be placed from the top of a storage unit of its own. */
struct old_bit_field {
  bool is_used;
  uint64_t unit_bytes, bits_above;
};

static void apply(struct reader *reader, uint32_t name, const struct value *value, struct die *die,
                  struct old_bit_field *old) {
  uint64_t number = constant_of(value);
  switch (name) {
  case AT_NAME:
    die->name = value->string;
    break;
  case AT_LINKAGE_NAME:
  case AT_MIPS_LINKAGE_NAME:
    die->linkage_name = value->string;
    break;
  case AT_LOCATION:
    die->location = value->block;
    break;
  case AT_RANGES:
    die->has_ranges = true;
    break;
  case AT_BYTE_SIZE:
    old->unit_bytes = number;
    die->size = die->is_bit_field ? die->size : number;
    break;
  case AT_BIT_SIZE:
    die->is_bit_field = true;
    die->size = number;
    break;
  case AT_BIT_OFFSET:
    old->is_used = true;
    old->bits_above = number;
    break;
  case AT_COUNT:
  case AT_UPPER_BOUND: /* that of a variable-length array is no number */
    die->size = value->meaning == NUMBER ? number + (name == AT_UPPER_BOUND) : 0;
    break;
  case AT_DATA_MEMBER_LOCATION:
    die->value = 8 * number;
    break;
  case AT_DATA_BIT_OFFSET:
  case AT_LOW_PC:
  case AT_CONST_VALUE:
  case AT_ENCODING:
    die->value = number;
    break;
  case AT_VTABLE_ELEM_LOCATION:
    die->vtable_slot = (uint32_t)number + 1;
    break;
  case AT_TYPE:
    die->type = (uint32_t)number;
    break;
  case AT_ABSTRACT_ORIGIN:
  case AT_SPECIFICATION:
    die->origin = (uint32_t)number;
    die->is_instance = name == AT_ABSTRACT_ORIGIN;
    break;
  case AT_DECL_LINE:
    die->line = (uint32_t)number;
    break;
  case AT_PRODUCER:
    note_producer(reader, value->string ? value->string : "");
    break;
  case AT_CALL_ALL_CALLS:
  case AT_GNU_ALL_CALL_SITES: /* which clang writes only when it optimises */
    reader->info->is_optimised |= !reader->is_from_gcc;
    break;
  case AT_DECLARATION:
    die->is_declaration = number != 0;
    break;
  case AT_EXTERNAL:
    die->is_external = number != 0;
    break;
  case AT_ARTIFICIAL:
    die->is_artificial = number != 0;
    break;
  case AT_STR_OFFSETS_BASE:
    reader->str_offsets_base = number;
    break;
  case AT_ADDR_BASE:
    reader->addr_base = (uint32_t)number;
    break;
  }
}

/* ---- Units ---- */

static bool read_die(struct reader *reader, const struct abbreviation *abbreviation,
                     struct die *die) {
  struct old_bit_field old = {0};
  for (uint32_t i = 0; i < abbreviation->spec_count; i++) {
    struct attribute_spec spec = reader->specs.items[abbreviation->first_spec + i];
    struct value value;
    if (!read_value(reader, spec, &value))
      return false;
    apply(reader, spec.name, &value, die, &old);
  }
  if (old.is_used)
    die->value += 8 * old.unit_bytes - old.bits_above - die->size;
  die->addr_base = reader->addr_base;
  reader->info->has_types |= die->type || die->tag == TAG_BASE_TYPE;
  return true;
}

static bool read_tree(struct reader *reader) {
  struct dwarf_info *info = reader->info;
  struct cursor *cursor = &reader->unit;
  uint32_t parent = 0;
  while (cursor->offset < cursor->bytes.size) {
    struct die die = {.offset = (uint32_t)cursor->offset, .parent = parent};
    uint64_t code = cursor_uleb(cursor);
    if (cursor->overrun)
      return false;
    if (!code) { /* the end of a list of children, or padding */
      info->dies.items[parent].end = info->dies.count;
      parent = info->dies.items[parent].parent;
      continue;
    }
    if (code >= reader->abbreviations.count)
      return false;
    const struct abbreviation *abbreviation = &reader->abbreviations.items[code];
    die.tag = abbreviation->tag;
    die.end = info->dies.count + 1;
    if (!die.tag || !read_die(reader, abbreviation, &die) ||
        !VECTOR_PUSH(reader->arena, &info->dies, die))
      return false;
    if (abbreviation->has_children)
      parent = info->dies.count - 1;
  }
  return !parent;
}

unsigned dwarf_next_unit(struct cursor *section, struct cursor *unit) {
  unsigned width = 4;
  uint64_t length = cursor_unsigned(section, width);
  if (length == UINT32_MAX) {
    width = 8;
    length = cursor_unsigned(section, width);
  }
  if (section->overrun || !range_fits(section->offset, length, section->bytes.size))
    return 0;
  *unit =
      (struct cursor){{section->bytes.data, section->offset + length}, .offset = section->offset};
  section->offset += length;
  return width;
}

static bool read_unit(struct reader *reader, struct cursor *section) {
  enum {
    UT_COMPILE = 1,
    UT_PARTIAL = 3
  };
  struct cursor *cursor = &reader->unit;
  reader->unit_start = section->offset;
  reader->offset_width = dwarf_next_unit(section, cursor);
  if (!reader->offset_width)
    return false;
  reader->version = (unsigned)cursor_unsigned(cursor, 2);
  bool is_version_5 = reader->version == 5;
  uint64_t kind = is_version_5 ? cursor_unsigned(cursor, 1) : UT_COMPILE;
  uint64_t address_width = is_version_5 ? cursor_unsigned(cursor, 1) : 0;
  uint64_t abbrev_offset = cursor_unsigned(cursor, reader->offset_width);
  if (!is_version_5)
    address_width = cursor_unsigned(cursor, 1);
  if (cursor->overrun || reader->version < 2 || reader->version > 5 || address_width != 8)
    return false;
  if (kind != UT_COMPILE && kind != UT_PARTIAL) /* a type unit, or a split unit's skeleton */
    return true;
  return read_abbreviations(reader, abbrev_offset) && read_tree(reader);
}

/* Zero if no DIE starts there. */
static uint32_t index_at(const struct dwarf_info *info, uint32_t offset) {
  uint32_t low = 0;
  for (uint32_t high = offset ? info->dies.count : 0; high - low > 1;) {
    uint32_t middle = low + (high - low) / 2;
    if (info->dies.items[middle].offset <= offset)
      low = middle;
    else
      high = middle;
  }
  return info->dies.items[low].offset == offset ? low : 0;
}

static bool ends_with_nul(struct bytes strings) {
  return !strings.size || !strings.data[strings.size - 1];
}

bool dwarf_read_dies(struct dwarf_info *info, struct arena *arena) {
  const struct dwarf_sections *sections = &info->sections;
  struct reader reader = {info, arena,
                          .abbrev_allowance = 4 * (sections->abbrev.size + sections->info.size)};
  if (sections->info.size > INT32_MAX || !ends_with_nul(sections->str) ||
      !ends_with_nul(sections->line_str) ||
      !VECTOR_RESERVE(arena, &info->dies, sections->info.size / 8 + 1))
    return false;
  info->dies.items[info->dies.count++] = (struct die){0};
  for (struct cursor section = {.bytes = sections->info}; section.offset < section.bytes.size;)
    if (!read_unit(&reader, &section))
      return false;
  info->dies.items[0].end = 0;
  VECTOR_FOR_EACH (die, &info->dies) {
    die->type = index_at(info, die->type);
    die->origin = index_at(info, die->origin);
  }
  info->has_types &= !reader.has_signatures;
  return true;
}

struct die dwarf_complete_die(const struct dwarf_info *info, uint32_t index) {
  struct die die = info->dies.items[index];
  uint32_t next = die.origin;
  for (unsigned i = 0; next && i < MOST_ORIGINS; i++) {
    const struct die *origin = &info->dies.items[next];
    die.name = die.name ? die.name : origin->name;
    die.linkage_name = die.linkage_name ? die.linkage_name : origin->linkage_name;
    die.type = die.type ? die.type : origin->type;
    die.is_artificial |= origin->is_artificial;
    die.is_external |= origin->is_external;
    die.parent = origin->parent;
    next = origin->origin;
  }
  return die;
}
