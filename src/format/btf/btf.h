/* Reading BTF, the type and line information that clang -g adds to a BPF object. */
#ifndef GRAFT_FORMAT_BTF_BTF_H
#define GRAFT_FORMAT_BTF_BTF_H

#include "base/arena.h"

enum btf_kind {
  BTF_VOID,
  BTF_INT,
  BTF_POINTER,
  BTF_ARRAY,
  BTF_STRUCT,
  BTF_UNION,
  BTF_ENUM,
  BTF_FORWARD,
  BTF_TYPEDEF,
  BTF_VOLATILE,
  BTF_CONST,
  BTF_RESTRICT,
  BTF_FUNCTION,
  BTF_PROTOTYPE,
  BTF_VARIABLE,
  BTF_SECTION,
  BTF_FLOAT,
  BTF_DECLARATION_TAG,
  BTF_TYPE_TAG,
  BTF_ENUM64,
  BTF_KIND_COUNT,
};

struct btf_variable {
  const char *name;
  uint32_t type;
  uint32_t id;
  const char *section; /* "" if the BTF does not say */
  uint32_t offset;     /* in that section; compilers leave it zero for a global */
};

struct btf {
  struct bytes strings; /* ends with a NUL */
  struct bytes types;
  VECTOR(uint32_t) offsets;              /* of each type from id 1 on */
  VECTOR(uint32_t) declarations;         /* the ids of functions, variables and sections */
  VECTOR(struct btf_variable) variables; /* sorted by name */
};

/* An id that does not exist gives BTF_VOID, and a name that does not exist "". */
struct btf_type {
  const char *name;
  uint8_t kind;
  bool has_flag;
  uint16_t count;      /* of members */
  uint32_t value;      /* its size, or the id of the type that it refers to */
  const uint8_t *data; /* what its kind adds, checked to be there */
};

/* Finds the strings, which is all that btf_find_line needs. False if the section is damaged. */
bool btf_open(struct btf *btf, struct bytes section);
/* Finds the types too. False if they are damaged, or with the arena's error. */
bool btf_index(struct btf *btf, struct arena *arena);

const char *btf_string(const struct btf *btf, uint32_t offset);
struct btf_type btf_type(const struct btf *btf, uint32_t id);
/* The type behind any typedefs, qualifiers and tags. */
struct btf_type btf_plain_type(const struct btf *btf, uint32_t id);
uint32_t btf_plain_id(const struct btf *btf, uint32_t id);
/* The id of a variable's type, or zero. */
uint32_t btf_variable_type(const struct btf *btf, const char *name);
/* The same, where static variables may share a name, as they do in a linked object. */
uint32_t btf_variable_type_at(const struct btf *btf, const char *name, const char *section,
                              uint64_t offset);
/* Zero if it has none, or one above 4 GiB. */
uint32_t btf_size(const struct btf *btf, uint32_t id);

/* Whether a BTF_FUNCTION or a BTF_VARIABLE is static, defined or only declared. */
enum btf_linkage {
  BTF_STATIC,
  BTF_GLOBAL,
  BTF_EXTERN,
};

static inline uint32_t btf_linkage(struct btf_type type) {
  return type.kind == BTF_FUNCTION ? type.count : load32(type.data);
}

static inline bool btf_is_composite(struct btf_type type) {
  return type.kind == BTF_STRUCT || type.kind == BTF_UNION;
}

static inline bool btf_is_enum(struct btf_type type) {
  return type.kind == BTF_ENUM || type.kind == BTF_ENUM64;
}

/* The first word that a BTF_INT adds. */
enum {
  BTF_INT_SIGNED = 1 << 24,
  BTF_INT_BOOL = 4 << 24,
};

static inline bool btf_is_signed(struct btf_type type) {
  if (type.kind == BTF_INT)
    return load32(type.data) & BTF_INT_SIGNED;
  return btf_is_enum(type) && type.has_flag;
}

static inline uint32_t btf_element_type(struct btf_type array) {
  return load32(array.data);
}

static inline uint32_t btf_element_count(struct btf_type array) {
  return load32(array.data + 8);
}

/* One of the `count` parts of a struct, union, prototype, enum or section. */
struct btf_member {
  const char *name;
  uint32_t type;
  uint32_t bit_size; /* of a bit-field; otherwise zero */
  uint64_t value;    /* a field's offset in bits, a variable's in bytes, or an enumerator's value */
};

struct btf_member btf_member(const struct btf *btf, struct btf_type type, uint32_t index);

/* A map, as libbpf's __uint, __type and __array declare it. */
struct btf_map {
  uint32_t type, key_size, value_size, max_entries, flags;
  uint32_t key_type, value_type; /* ids, or zero */
  uint32_t values_offset;        /* of the initial values in the variable; zero if there are none */
};

/* Reads the type of a variable in .maps. Returns NULL, or what is wrong, and then sets *field to
 * the member at fault if there is one. */
const char *btf_read_map(const struct btf *btf, uint32_t id, struct btf_map *map,
                         const char **field);

/* Writes a value of that type, as snprintf does. */
size_t btf_print(const struct btf *btf, uint32_t id, struct bytes value, char *text, size_t room);

enum btf_detail {
  BTF_BY_NAME,      /* struct flow */
  BTF_WITH_MEMBERS, /* struct flow {int port;} */
  BTF_AS_MAP,       /* struct {__uint(max_entries, 4);} */
};

/* A type, function or variable as C spells it. Long text is cut short. */
struct btf_text {
  char text[512];
};

void btf_spell(const struct btf *btf, uint32_t id, enum btf_detail detail, struct btf_text *out);

/* ---- Comparing declarations ---- */

struct btf_comparison {
  const struct btf *btf[2];
  uint32_t id[2]; /* two functions or variables; after a mismatch, the parts that differ */
  bool is_map;
  uint64_t budget; /* the steps that are left */
};

enum btf_verdict {
  BTF_AGREE,
  BTF_DIFFER,
  BTF_TOO_COMPLEX,
};

enum btf_verdict btf_compare(struct btf_comparison *comparison);

/* ---- .BTF.ext ---- */

/* Each record starts with the byte offset of an instruction in its section. */
enum btf_ext_part {
  BTF_EXT_FUNCTIONS, /* then a BTF_FUNCTION's id */
  BTF_EXT_LINES,     /* then a file's name, the line's text, and line << 10 | column */
  BTF_EXT_CORE,      /* then a type's id, an access string, and a kind of CO-RE relocation */
  BTF_EXT_PART_COUNT,
};

enum {
  BTF_MAGIC_AND_VERSION = 0x01eb9f,
};

static inline uint32_t btf_ext_record_size(enum btf_ext_part part) {
  return part == BTF_EXT_FUNCTIONS ? 8 : 16;
}

struct btf_ext_reader {
  struct cursor cursor;
  uint32_t record_size;
  uint32_t left;         /* of this section's records */
  uint32_t section_name; /* an offset in the strings */
};

/* A section that is empty or lacks the part has no records. */
void btf_ext_start(struct btf_ext_reader *reader, struct bytes ext, enum btf_ext_part part);
/* False after the last record. Then cursor.overrun is set if the part is damaged, or has records
 * of a size that graft does not know. */
bool btf_ext_next(struct btf_ext_reader *reader, uint32_t record[4]);

/* Its line records; none if it is damaged. */
struct bytes btf_ext_lines(struct bytes ext);

struct btf_line {
  const char *file;
  uint32_t line;
};

/* The last line that starts within the byte offsets [first, last] of a code section. */
bool btf_find_line(const struct btf *btf, struct bytes lines, const char *section, uint64_t first,
                   uint64_t last, struct btf_line *line);

#endif
