/* The types of a unit's functions and variables, as its DWARF gave them, and how they change.
 *
 * A table outlives its object's bytes, so it keeps only what decides the meaning of memory: no
 * typedefs, qualifiers or methods. */
#ifndef GRAFT_FEATURE_RELOAD_TYPES_TYPES_H
#define GRAFT_FEATURE_RELOAD_TYPES_TYPES_H

#include "feature/reload/dwarf/reader.h"
#include "graph/names.h"

enum type_kind {
  TYPE_VOID,
  TYPE_SCALAR,
  TYPE_POINTER, /* or a reference */
  TYPE_ARRAY,
  TYPE_STRUCT, /* or a class */
  TYPE_UNION,
  TYPE_ENUM,
  TYPE_FUNCTION,
  TYPE_VARIABLE, /* a global, whose target is its type */
};

/* Types, fields and names are indices in their table. Type 0 is void, and name 0 is empty. */
struct type {
  uint64_t size; /* in bytes; of an array, in elements */
  uint64_t key;  /* a hash of its qualified name if other files can have it too, and otherwise 0 */
  uint32_t name;
  uint32_t target; /* what it points to, holds or returns */
  uint32_t line;   /* of its declaration */
  uint32_t first_field, field_count;
  uint32_t constant_count; /* these follow the fields */
  uint8_t kind;            /* a type_kind */
  uint8_t encoding;        /* a scalar's DW_ATE value */
  bool is_declaration;     /* another unit may have its fields */
  bool is_pointed_to;
  bool is_held;   /* some variable, member or parameter has it */
  bool is_system; /* it belongs to the C or C++ library */
};

/* A member, a base, a parameter, a template's argument or a dimension of an array.
 *
 * Or a constant, which may come and go but not change: an enumerator, keyed by its name, or a
 * virtual function, keyed by its slot in the vtable. A type's constants are sorted by key. */
struct type_field {
  uint64_t value; /* a member's offset in bits */
  uint64_t key;   /* a bit field's width */
  uint32_t name, type;
  bool is_stored; /* it is a member or a base */
};

struct type_table {
  size_t bytes; /* of the one allocation that holds all of this */
  const struct type *types;
  const struct type_field *fields;
  const char *names;
  uint32_t count;
};

struct type_ref {
  const struct type_table *table;
  uint32_t index;
};

static inline const struct type *type_at(struct type_ref ref) {
  return &ref.table->types[ref.index];
}

/* ---- types.c: building a table, and reading one ---- */

struct type_builder {
  struct dwarf_info *info;
  struct arena *arena;
  uint32_t *type_of_die;
  VECTOR(uint32_t) dies; /* of each type */
  VECTOR(struct type) types;
  VECTOR(struct type_field) fields;
  VECTOR(char) names;
};

/* A failure of any of these is in the arena's error. */
bool types_begin(struct type_builder *builder, struct dwarf_info *info, struct arena *arena);
/* The index that the DIE of a type, a function or a variable will have in the table. */
uint32_t types_add(struct type_builder *builder, uint32_t die);
struct type_table *types_finish(struct type_builder *builder, struct heap *heap);
void types_free(struct type_table *table, struct heap *heap);

/* Whether the complete DIE is of a global whose symbol says nothing of its type, as in C. Such a
 * function or variable has a key, so that its users and its definition can be compared. */
bool die_is_plain_global(const struct dwarf_info *info, const struct die *die);

/* The DIE of the type behind any typedefs and qualifiers. Sets *is_const if one is const. */
uint32_t die_behind_aliases(const struct dwarf_info *info, uint32_t die, bool *is_const);

/* Narrows a range of bytes that holds the type to the value in it that covers `offset`, and that
 * makes sense only as a whole: a scalar, a union, a string or one of the library's classes. */
void type_find_value(struct type_ref type, uint64_t offset, uint64_t *start, uint64_t *size);

/* ---- type_changes.c ---- */

/* The types that have keys, in the old or in the new versions of the units being replaced. */
struct type_index {
  struct name_table keys;
  VECTOR(struct type_ref) definitions; /* by index in `keys` */
};

struct type_comparer {
  struct arena *arena;
  struct type_index old, new;
  struct name_table seen;
  VECTOR(struct type_pair) pairs; /* by index in `seen` */
  VECTOR(uint32_t) queue;
  uint32_t query;
  bool met_void_pointer; /* outside the libraries' own types */
};

bool type_index_add(struct type_index *index, struct arena *arena, const struct type_table *table);
/* Has no table if there is none. */
struct type_ref type_index_find(const struct type_index *index, const struct type *type);

struct type_change {
  const char *text; /* such as "field 'hp' of struct player moved"; NULL for no change */
  /* The old struct or enum that it is in; NULL if it is in the type itself. */
  const struct type *culprit;
};

/* Looks for a difference in the types, or in any that they hold or point to. A failure is in the
 * arena's error. */
struct type_change types_compare(struct type_comparer *comparer, struct type_ref old,
                                 struct type_ref new);

#endif
