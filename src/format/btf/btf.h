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
};

struct btf {
  struct bytes strings; /* ends with a NUL */
  struct bytes types;
  VECTOR(uint32_t) offsets;              /* of each type from id 1 on */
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
/* The id of a variable's type, or zero. */
uint32_t btf_variable_type(const struct btf *btf, const char *name);
/* Zero if it has none, or one above 4 GiB. */
uint32_t btf_size(const struct btf *btf, uint32_t id);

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

/* Writes as snprintf does. */
size_t btf_print(const struct btf *btf, uint32_t id, struct bytes value, char *text, size_t room);

/* ---- .BTF.ext ---- */

bool btf_ext_has_core(struct bytes ext);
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
