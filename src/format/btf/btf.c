/* .BTF is a header, then types, then strings. A type is 12 bytes and whatever its kind adds, so
 * finding one by id takes an index. .BTF.ext has records by code section, and uses those strings.
 */
#include "format/btf/btf.h"

#include "format/size_budget.h"

#include <stdlib.h>

enum {
  TYPE_BYTES = 12,
  USUAL_TYPE_BYTES = 32, /* with members; a guess that spares most arrays a move */
  MAX_TYPE_DEPTH = 32,
  LONGEST_SECTION_NAME = 1024,
  /* In the headers: where a part's offset and length are. */
  TYPES_FIELD = 8,
  STRINGS_FIELD = 16,
  FIRST_PART_FIELD = 8,
  LINES_FIELD = 16,
};

static bool find_part(struct bytes section, size_t field, struct bytes *part) {
  if (section.size < field + 8 || (load32(section.data) & 0xffffff) != BTF_MAGIC_AND_VERSION)
    return false;
  uint64_t header_size = load32(section.data + 4);
  return header_size >= field + 8 &&
         bytes_slice(section, header_size + load32(section.data + field),
                     load32(section.data + field + 4), part);
}

bool btf_open(struct btf *btf, struct bytes section) {
  *btf = (struct btf){0};
  return find_part(section, TYPES_FIELD, &btf->types) &&
         find_part(section, STRINGS_FIELD, &btf->strings) && btf->strings.size &&
         !btf->strings.data[btf->strings.size - 1];
}

const char *btf_string(const struct btf *btf, uint32_t offset) {
  return offset < btf->strings.size ? (const char *)btf->strings.data + offset : "";
}

__attribute__((always_inline)) static inline struct btf_type type_at(const struct btf *btf,
                                                                     size_t offset) {
  const uint8_t *record = btf->types.data + offset;
  uint32_t info = load32(record + 4);
  return (struct btf_type){
      .name = btf_string(btf, load32(record)),
      .kind = info >> 24 & 0x1f,
      .has_flag = info >> 31,
      .count = info & 0xffff,
      .value = load32(record + 8),
      .data = record + TYPE_BYTES,
  };
}

static int compare_ids(const void *left, const void *right) {
  const struct btf_variable *a = left, *b = right;
  return (a->id > b->id) - (a->id < b->id);
}

static int compare_names(const void *left, const void *right) {
  const struct btf_variable *a = left, *b = right;
  return strcmp(a->name, b->name);
}

static int compare_names_and_places(const void *left, const void *right) {
  const struct btf_variable *a = left, *b = right;
  int order = compare_names(a, b);
  if (!order && a->offset != b->offset)
    return a->offset < b->offset ? -1 : 1;
  return order ? order : strncmp(a->section, b->section, LONGEST_SECTION_NAME);
}

/* The variables are still in the order of their ids. */
static void place_variables(struct btf *btf) {
  VECTOR_FOR_EACH (id, &btf->declarations) {
    struct btf_type section = btf_type(btf, *id);
    for (uint32_t i = 0; section.kind == BTF_SECTION && i < section.count; i++) {
      struct btf_member entry = btf_member(btf, section, i);
      struct btf_variable *variable =
          bsearch(&(struct btf_variable){.id = entry.type}, btf->variables.items,
                  btf->variables.count, sizeof *variable, compare_ids);
      if (variable) {
        variable->section = section.name;
        variable->offset = entry.value;
      }
    }
  }
}

bool btf_index(struct btf *btf, struct arena *arena) {
  static const struct {
    uint8_t fixed, each;
  } added[BTF_KIND_COUNT] = {
      [BTF_INT] = {4, 0},      [BTF_ARRAY] = {12, 0},   [BTF_STRUCT] = {0, 12},
      [BTF_UNION] = {0, 12},   [BTF_ENUM] = {0, 8},     [BTF_PROTOTYPE] = {0, 8},
      [BTF_VARIABLE] = {4, 0}, [BTF_SECTION] = {0, 12}, [BTF_DECLARATION_TAG] = {4, 0},
      [BTF_ENUM64] = {0, 12},
  };
  size_t offset = 0;
  uint64_t allowance = name_budget(btf->types.size + btf->strings.size);
  if (!VECTOR_RESERVE(arena, &btf->offsets, btf->types.size / USUAL_TYPE_BYTES))
    return false;
  while (range_fits(offset, TYPE_BYTES, btf->types.size)) {
    prefetch_ahead(btf->types.data + offset);
    struct btf_type type = type_at(btf, offset);
    if (type.kind >= BTF_KIND_COUNT || !VECTOR_PUSH(arena, &btf->offsets, (uint32_t)offset))
      return false;
    if (type.kind == BTF_VARIABLE &&
        !(spend(&allowance, strlen(type.name)) &&
          VECTOR_PUSH(arena, &btf->variables,
                      (struct btf_variable){type.name, type.value, btf->offsets.count, "", 0})))
      return false;
    if ((type.kind == BTF_FUNCTION || type.kind == BTF_VARIABLE || type.kind == BTF_SECTION) &&
        !VECTOR_PUSH(arena, &btf->declarations, btf->offsets.count))
      return false;
    offset += TYPE_BYTES + added[type.kind].fixed + (size_t)added[type.kind].each * type.count;
  }
  if (offset != btf->types.size)
    return false;
  if (btf->variables.count) {
    place_variables(btf);
    qsort(btf->variables.items, btf->variables.count, sizeof *btf->variables.items,
          compare_names_and_places);
  }
  return true;
}

struct btf_type btf_type(const struct btf *btf, uint32_t id) {
  return id - 1 < btf->offsets.count ? type_at(btf, btf->offsets.items[id - 1])
                                     : (struct btf_type){.name = ""};
}

uint32_t btf_plain_id(const struct btf *btf, uint32_t id) {
  for (unsigned depth = 0; depth < MAX_TYPE_DEPTH; depth++) {
    struct btf_type type = btf_type(btf, id);
    if (type.kind != BTF_TYPE_TAG && (type.kind < BTF_TYPEDEF || type.kind > BTF_RESTRICT))
      return id;
    id = type.value;
  }
  return 0;
}

struct btf_type btf_plain_type(const struct btf *btf, uint32_t id) {
  return btf_type(btf, btf_plain_id(btf, id));
}

struct btf_member btf_member(const struct btf *btf, struct btf_type type, uint32_t index) {
  bool is_short = type.kind == BTF_ENUM || type.kind == BTF_PROTOTYPE;
  const uint8_t *record = type.data + (size_t)index * (is_short ? 8 : 12);
  uint32_t first = load32(record), second = load32(record + 4);
  struct btf_member member = {.name = btf_string(btf, first)};
  switch (type.kind) {
  case BTF_SECTION:
    return (struct btf_member){btf_type(btf, first).name, first, 0, second};
  case BTF_ENUM:
    member.value = type.has_flag ? (uint64_t)(int32_t)second : second;
    break;
  case BTF_ENUM64:
    member.value = load64(record + 4);
    break;
  case BTF_PROTOTYPE:
    member.type = second;
    break;
  default:
    member.type = second;
    member.value = load32(record + 8) & (type.has_flag ? 0xffffff : UINT32_MAX);
    member.bit_size = type.has_flag ? record[11] : 0;
  }
  return member;
}

uint32_t btf_size(const struct btf *btf, uint32_t id) {
  uint64_t size = 1;
  struct btf_type type = btf_plain_type(btf, id);
  for (unsigned depth = 0; type.kind == BTF_ARRAY && depth < MAX_TYPE_DEPTH; depth++) {
    size = min_u64(size * load32(type.data + 8), (uint64_t)UINT32_MAX + 1);
    type = btf_plain_type(btf, load32(type.data));
  }
  bool has_size = type.kind == BTF_INT || type.kind == BTF_FLOAT || type.kind == BTF_ENUM64 ||
                  (type.kind >= BTF_STRUCT && type.kind <= BTF_ENUM);
  size *= type.kind == BTF_POINTER ? 8 : has_size * type.value;
  return size <= UINT32_MAX ? size : 0;
}

static const struct btf_variable *find_variable(const struct btf *btf,
                                                const struct btf_variable *key,
                                                int (*compare)(const void *, const void *)) {
  return btf->variables.count
             ? bsearch(key, btf->variables.items, btf->variables.count, sizeof *key, compare)
             : NULL;
}

uint32_t btf_variable_type(const struct btf *btf, const char *name) {
  const struct btf_variable *found =
      find_variable(btf, &(struct btf_variable){.name = name}, compare_names);
  return found ? found->type : 0;
}

uint32_t btf_variable_type_at(const struct btf *btf, const char *name, const char *section,
                              uint64_t offset) {
  const struct btf_variable key = {.name = name, .section = section, .offset = offset};
  const struct btf_variable *found = find_variable(btf, &key, compare_names_and_places);
  return found ? found->type : btf_variable_type(btf, name);
}

static const char *set_size(uint32_t *size, uint32_t value) {
  if (*size && *size != value)
    return "disagrees with the size given before";
  *size = value;
  return NULL;
}

/* __type(name, T) is a pointer to T, and __uint(name, N) a pointer to an array of N. */
static const char *read_map_field(const struct btf *btf, const char *name, const uint8_t *member,
                                  struct btf_map *map) {
  if (!strcmp(name, "values")) {
    map->values_offset = (load32(member + 8) & 0xffffff) / 8;
    return set_size(&map->value_size, 4);
  }
  /* These only affect how a kernel stores the map, so they are ignored. */
  if (!strcmp(name, "pinning") || !strcmp(name, "numa_node") || !strcmp(name, "map_extra"))
    return NULL;
  struct btf_type pointer = btf_plain_type(btf, load32(member + 4));
  if (pointer.kind != BTF_POINTER)
    return "is declared with neither __uint nor __type";
  if (!strcmp(name, "key"))
    return set_size(&map->key_size, btf_size(btf, map->key_type = pointer.value));
  if (!strcmp(name, "value"))
    return set_size(&map->value_size, btf_size(btf, map->value_type = pointer.value));

  struct btf_type array = btf_type(btf, pointer.value);
  if (array.kind != BTF_ARRAY)
    return "is not declared with __uint";
  uint32_t number = load32(array.data + 8);
  if (!strcmp(name, "key_size"))
    return set_size(&map->key_size, number);
  if (!strcmp(name, "value_size"))
    return set_size(&map->value_size, number);
  if (!strcmp(name, "type"))
    map->type = number;
  else if (!strcmp(name, "max_entries"))
    map->max_entries = number;
  else if (!strcmp(name, "map_flags"))
    map->flags = number;
  else
    return "is unknown";
  return NULL;
}

const char *btf_read_map(const struct btf *btf, uint32_t id, struct btf_map *map,
                         const char **field) {
  struct btf_type definition = btf_plain_type(btf, id);
  *map = (struct btf_map){0};
  *field = NULL;
  if (definition.kind != BTF_STRUCT)
    return "is not a struct that the object's BTF describes";
  for (size_t i = 0; i < definition.count; i++) {
    const uint8_t *member = definition.data + 12 * i;
    *field = btf_string(btf, load32(member));
    const char *fault = read_map_field(btf, *field, member, map);
    if (fault)
      return fault;
  }
  return NULL;
}

void btf_ext_start(struct btf_ext_reader *reader, struct bytes ext, enum btf_ext_part part) {
  size_t field = FIRST_PART_FIELD + 8 * part;
  *reader = (struct btf_ext_reader){.record_size = btf_ext_record_size(part)};
  bool predates_core = part == BTF_EXT_CORE && ext.size >= 8 && load32(ext.data + 4) < field + 8;
  if (!ext.size || predates_core)
    return;
  struct cursor *cursor = &reader->cursor;
  if (!find_part(ext, field, &cursor->bytes) ||
      (cursor->bytes.size && cursor_unsigned(cursor, 4) != reader->record_size))
    cursor->overrun = true;
}

bool btf_ext_next(struct btf_ext_reader *reader, uint32_t record[4]) {
  struct cursor *cursor = &reader->cursor;
  while (!reader->left && !cursor->overrun) {
    if (cursor->offset == cursor->bytes.size)
      return false;
    reader->section_name = cursor_unsigned(cursor, 4);
    reader->left = cursor_unsigned(cursor, 4);
  }
  cursor->overrun |= !bytes_read(cursor->bytes, cursor->offset, record, reader->record_size);
  cursor->offset += reader->record_size;
  reader->left--;
  return !cursor->overrun;
}

struct bytes btf_ext_lines(struct bytes ext) {
  struct bytes lines = {0};
  find_part(ext, LINES_FIELD, &lines);
  return lines;
}

bool btf_find_line(const struct btf *btf, struct bytes lines, const char *section, uint64_t first,
                   uint64_t last, struct btf_line *line) {
  enum {
    RECORD_BYTES = 16,
    COLUMN_BITS = 10,
  };
  struct cursor cursor = {.bytes = lines};
  uint64_t record_size = cursor_unsigned(&cursor, 4);
  *line = (struct btf_line){0};
  while (record_size >= RECORD_BYTES && cursor.offset < lines.size) {
    const char *name = btf_string(btf, cursor_unsigned(&cursor, 4));
    uint64_t size = cursor_unsigned(&cursor, 4) * record_size;
    struct bytes records;
    if (cursor.overrun || !bytes_slice(lines, cursor.offset, size, &records))
      break;
    cursor.offset += size;
    for (size_t at = strcmp(name, section) ? size : 0; at < size; at += record_size) {
      const uint8_t *record = records.data + at;
      uint32_t offset = load32(record), number = load32(record + 12) >> COLUMN_BITS;
      if (number && offset >= first && offset <= last) {
        first = offset;
        *line = (struct btf_line){btf_string(btf, load32(record + 4)), number};
      }
    }
  }
  return line->line;
}
