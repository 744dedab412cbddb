/* Turning DIEs into a table of types. A type gets its index when it is first mentioned and its
 * fields later, so that cycles need no recursion. */
#include "feature/reload/types/types.h"

#include "base/sort.h"
#include "feature/reload/hash.h"

enum {
  MOST_NESTING = 64,  /* of typedefs, scopes or members; damaged DWARF may have a cycle */
  LONGEST_NAME = 120, /* that is kept. Those of templates run to thousands. */
  POINTER_BYTES = 8,
};

static bool is_aggregate(const struct die *die) {
  return die->tag == TAG_STRUCTURE_TYPE || die->tag == TAG_CLASS_TYPE ||
         die->tag == TAG_UNION_TYPE || die->tag == TAG_ENUMERATION_TYPE;
}

uint32_t die_behind_aliases(const struct dwarf_info *info, uint32_t die, bool *is_const) {
  for (unsigned i = 0; i < MOST_NESTING; i++) {
    unsigned tag = info->dies.items[die].tag;
    if (tag != TAG_TYPEDEF && tag != TAG_CONST_TYPE && tag != TAG_VOLATILE_TYPE &&
        tag != TAG_RESTRICT_TYPE && tag != TAG_ATOMIC_TYPE)
      return die;
    if (is_const && tag == TAG_CONST_TYPE)
      *is_const = true;
    die = info->dies.items[die].type;
  }
  return 0;
}

bool die_is_plain_global(const struct dwarf_info *info, const struct die *die) {
  return (die->tag == TAG_SUBPROGRAM || die->tag == TAG_VARIABLE) && die->is_external &&
         die->name && !die->linkage_name && info->dies.items[die->parent].tag == TAG_COMPILE_UNIT;
}

uint32_t types_add(struct type_builder *builder, uint32_t die) {
  die = die_behind_aliases(builder->info, die, NULL);
  if (die && !builder->type_of_die[die] && VECTOR_PUSH(builder->arena, &builder->dies, die))
    builder->type_of_die[die] = builder->dies.count - 1;
  return builder->type_of_die[die];
}

static uint32_t add_name(struct type_builder *builder, const char *name) {
  uint32_t start = builder->names.count;
  size_t length = name ? strnlen(name, LONGEST_NAME) : 0;
  if (!length || !VECTOR_RESERVE(builder->arena, &builder->names, length + 1))
    return 0;
  memcpy(builder->names.items + start, name, length);
  builder->names.items[start + length] = '\0';
  builder->names.count += (uint32_t)length + 1;
  return start;
}

/* Sets type->key and type->is_system. */
static void qualify(const struct dwarf_info *info, uint32_t index, struct type *type) {
  enum {
    LONGEST_KEY = 4096
  };
  const char *outermost = "";
  bool is_shared = true;
  uint64_t key = 0;
  for (unsigned i = 0; i < MOST_NESTING && index; i++) {
    struct die die = dwarf_complete_die(info, index);
    if (!info->dies.items[index].parent) /* the unit */
      break;
    size_t length = die.name ? strnlen(die.name, LONGEST_KEY) : 0;
    /* Clang puts the line of a lambda in the names of what is instantiated on it. */
    is_shared &= length && (is_aggregate(&die) || die.tag == TAG_NAMESPACE) &&
                 !memmem(die.name, length, "lambda", strlen("lambda"));
    key = hash_bytes(key, die.name, length);
    outermost = length ? die.name : "";
    index = die.parent;
  }
  type->key = is_shared ? key : 0;
  type->is_system = strcmp(outermost, "std") == 0 || after_prefix(outermost, "__") ||
                    after_prefix(outermost, "_IO_") || after_prefix(outermost, "pthread_");
}

/* ---- Fields ---- */

static void add_field(struct type_builder *builder, const struct die *die, bool is_stored) {
  struct type_field field = {
      .value = die->tag == TAG_SUBRANGE_TYPE ? die->size : die->value,
      .key = die->is_bit_field ? die->size : 0,
      .name = die->tag == TAG_TEMPLATE_TYPE_PARAMETER ? 0 : add_name(builder, die->name),
      .type = die->tag == TAG_SUBRANGE_TYPE ? 0 : types_add(builder, die->type),
      .is_stored = is_stored,
  };
  (void)VECTOR_PUSH(builder->arena, &builder->fields, field);
}

/* A container may reach its elements only through casts, so a template's arguments count too. */
static void add_template_arguments(struct type_builder *builder, uint32_t index) {
  const struct dwarf_info *info = builder->info;
  FOR_EACH_CHILD(child, info, index) {
    const struct die *die = &info->dies.items[child];
    if (die->tag == TAG_TEMPLATE_TYPE_PARAMETER)
      add_field(builder, die, false);
    if (die->tag != TAG_GNU_TEMPLATE_PARAMETER_PACK)
      continue;
    FOR_EACH_CHILD(member, info, child)
    if (info->dies.items[member].tag == TAG_TEMPLATE_TYPE_PARAMETER)
      add_field(builder, &info->dies.items[member], false);
  }
}

static void add_fields(struct type_builder *builder, uint32_t index) {
  const struct dwarf_info *info = builder->info;
  uint32_t first = builder->fields.count;
  FOR_EACH_CHILD(child, info, index) {
    struct die die = dwarf_complete_die(info, child);
    /* After `this`, hidden parameters differ among the variants of a constructor. */
    bool is_parameter =
        die.tag == TAG_FORMAL_PARAMETER && (!die.is_artificial || builder->fields.count == first);
    if ((die.tag == TAG_MEMBER && !die.is_declaration) || die.tag == TAG_INHERITANCE)
      add_field(builder, &die, true);
    else if (is_parameter || die.tag == TAG_SUBRANGE_TYPE || die.tag == TAG_UNSPECIFIED_PARAMETERS)
      add_field(builder, &die, false);
  }
}

static int compare_constants(const void *left, const void *right) {
  const struct type_field *a = left;
  const struct type_field *b = right;
  if (a->key != b->key)
    return a->key < b->key ? -1 : 1;
  return (a->value > b->value) - (a->value < b->value);
}

static void add_constants(struct type_builder *builder, uint32_t index) {
  const struct dwarf_info *info = builder->info;
  uint32_t first = builder->fields.count;
  FOR_EACH_CHILD(child, info, index) {
    const struct die *die = &info->dies.items[child];
    /* Clang gives every destructor slot 0. */
    bool is_virtual = die->vtable_slot && die->name && die->name[0] != '~';
    if (!is_virtual && (die->tag != TAG_ENUMERATOR || !die->name))
      continue;
    const char *name = is_virtual && die->linkage_name ? die->linkage_name : die->name;
    /* The name of a local class's function holds numbers that other edits change. */
    name = after_prefix(name, "_ZZ") ? die->name : name;
    uint64_t hash = hash_bytes(0, name, strnlen(name, (size_t)MOST_NESTING * LONGEST_NAME));
    struct type_field field = {is_virtual ? hash : die->value, is_virtual ? die->vtable_slot : hash,
                               .name = add_name(builder, die->name)};
    (void)VECTOR_PUSH(builder->arena, &builder->fields, field);
  }
  if (builder->fields.count > first)
    qsort(builder->fields.items + first, builder->fields.count - first, sizeof(struct type_field),
          compare_constants);
}

/* ---- Types ---- */

static enum type_kind kind_of(const struct die *die) {
  switch (die->tag) {
  case 0:
    return TYPE_VOID;
  case TAG_POINTER_TYPE:
  case TAG_REFERENCE_TYPE:
  case TAG_RVALUE_REFERENCE_TYPE:
  case TAG_PTR_TO_MEMBER_TYPE:
    return TYPE_POINTER;
  case TAG_ARRAY_TYPE:
    return TYPE_ARRAY;
  case TAG_STRUCTURE_TYPE:
  case TAG_CLASS_TYPE:
    return TYPE_STRUCT;
  case TAG_UNION_TYPE:
    return TYPE_UNION;
  case TAG_ENUMERATION_TYPE:
    return TYPE_ENUM;
  case TAG_SUBPROGRAM:
  case TAG_SUBROUTINE_TYPE:
    return TYPE_FUNCTION;
  case TAG_VARIABLE:
    return TYPE_VARIABLE;
  default:
    return TYPE_SCALAR;
  }
}

static struct type describe(struct type_builder *builder, uint32_t index) {
  const struct dwarf_info *info = builder->info;
  struct die die = dwarf_complete_die(info, index);
  struct type type = {.kind = kind_of(&die),
                      .size = die.size,
                      .line = die.line,
                      .first_field = builder->fields.count};
  if (die_is_plain_global(info, &die)) {
    type.key = hash_bytes(TYPE_FUNCTION, die.name, strnlen(die.name, LONGEST_NAME));
    type.line = 0;
  }
  if (type.kind != TYPE_FUNCTION || type.key)
    type.name = add_name(builder, die.name);
  if (type.kind == TYPE_SCALAR)
    type.encoding = (uint8_t)die.value;
  else if (type.kind != TYPE_ENUM)
    type.target = types_add(builder, die.type);
  if (is_aggregate(&die)) {
    qualify(info, index, &type);
    type.is_declaration = die.is_declaration;
  }
  /* An optimised instance of a function may have lost parameters. */
  add_fields(builder, die.is_instance ? die.origin : index);
  if (is_aggregate(&die))
    add_template_arguments(builder, index);
  /* Once a lambda is inlined into std::function's invoker, only its class tells of the captures. */
  struct type owner = {0};
  if (die.tag == TAG_SUBPROGRAM && is_aggregate(&info->dies.items[die.parent]))
    qualify(info, die.parent, &owner);
  if (owner.is_system && !owner.key)
    add_field(builder, &(struct die){.tag = TAG_TEMPLATE_TYPE_PARAMETER, .type = die.parent},
              false);
  type.field_count = builder->fields.count - type.first_field;
  add_constants(builder, index);
  type.constant_count = builder->fields.count - type.first_field - type.field_count;
  if (type.kind == TYPE_POINTER)
    type.size = POINTER_BYTES;
  if (type.kind == TYPE_ARRAY)
    type.size = 1;
  for (uint32_t i = 0; type.kind == TYPE_ARRAY && i < type.field_count; i++)
    type.size *= builder->fields.items[type.first_field + i].value;
  return type;
}

bool types_begin(struct type_builder *builder, struct dwarf_info *info, struct arena *arena) {
  *builder = (struct type_builder){
      info, arena, .type_of_die = arena_array(arena, info->dies.count, sizeof(uint32_t), 0)};
  /* In `typedef struct {...} name`, the name is the struct's for all purposes. */
  VECTOR_FOR_EACH (die, &info->dies) {
    struct die *named = &info->dies.items[die->type];
    if (die->tag == TAG_TYPEDEF && is_aggregate(named) && !named->name &&
        named->parent == die->parent)
      named->name = die->name;
  }
  return builder->type_of_die && VECTOR_PUSH(arena, &builder->dies, 0) &&
         VECTOR_PUSH(arena, &builder->names, '\0') && VECTOR_RESERVE(arena, &builder->fields, 1);
}

/* Types that only local variables and casts use still show whether two units agree on a header. */
static void add_shared_types(struct type_builder *builder) {
  const struct dwarf_info *info = builder->info;
  for (uint32_t i = 1; i < info->dies.count; i++) {
    struct type type = {0};
    if (is_aggregate(&info->dies.items[i]) && !info->dies.items[i].is_declaration)
      qualify(info, i, &type);
    if (type.key && !type.is_system)
      types_add(builder, i);
  }
}

struct type_table *types_finish(struct type_builder *builder, struct heap *heap) {
  const struct dwarf_info *info = builder->info;
  graft_error **error = builder->arena->error;
  add_shared_types(builder);
  for (uint32_t i = 0; i < builder->dies.count; i++) {
    struct type type = describe(builder, builder->dies.items[i]);
    if (!VECTOR_PUSH(builder->arena, &builder->types, type) || *error)
      return NULL;
  }
  VECTOR_FOR_EACH (die, &info->dies) {
    struct type *type =
        &builder->types.items[builder->type_of_die[die_behind_aliases(info, die->type, NULL)]];
    type->is_pointed_to |= die->tag == TAG_POINTER_TYPE;
    type->is_held |= die->tag == TAG_VARIABLE || die->tag == TAG_MEMBER ||
                     die->tag == TAG_FORMAL_PARAMETER || die->tag == TAG_ARRAY_TYPE;
  }

  size_t type_bytes = builder->types.count * sizeof(struct type);
  size_t field_bytes = builder->fields.count * sizeof(struct type_field);
  size_t bytes = sizeof(struct type_table) + type_bytes + field_bytes + builder->names.count;
  struct type_table *table = heap_alloc(heap, bytes, error);
  if (!table)
    return NULL;
  char *content = (char *)(table + 1);
  *table = (struct type_table){
      .bytes = bytes,
      .types = memcpy(content, builder->types.items, type_bytes),
      .fields = memcpy(content + type_bytes, builder->fields.items, field_bytes),
      .names =
          memcpy(content + type_bytes + field_bytes, builder->names.items, builder->names.count),
      .count = builder->types.count,
  };
  return table;
}

void types_free(struct type_table *table, struct heap *heap) {
  if (table)
    heap_free(heap, table, table->bytes);
}

/* ---- Values ---- */

static uint64_t size_in_bytes(const struct type_table *table, const struct type *type) {
  uint64_t count = 1;
  for (unsigned i = 0; i < MOST_NESTING && type->kind == TYPE_ARRAY; i++) {
    count *= type->size;
    type = &table->types[type->target];
  }
  return count * type->size;
}

/* Plain `char` is text even where it is unsigned. */
static bool is_character(const struct type_table *table, const struct type *type) {
  enum {
    ATE_SIGNED_CHAR = 6,
    ATE_UNSIGNED_CHAR = 8,
    ATE_UTF = 16
  };
  return type->encoding == ATE_SIGNED_CHAR || type->encoding == ATE_UTF ||
         (type->encoding == ATE_UNSIGNED_CHAR && !strcmp(table->names + type->name, "char"));
}

/* Sets *start and *size within the struct, and returns the member's type. A bit field counts as the
 * whole unit that it lies in, and padding as one byte. */
static const struct type *find_member(const struct type_table *table, const struct type *type,
                                      uint64_t offset, uint64_t *start, uint64_t *size) {
  for (uint32_t i = type->field_count; i-- > 0;) {
    const struct type_field *field = &table->fields[type->first_field + i];
    const struct type *member = &table->types[field->type];
    *size = size_in_bytes(table, member);
    *start = field->value / 8;
    if (field->key && *size)
      *start -= *start % *size;
    if (field->is_stored && offset - *start < *size)
      return member;
  }
  *start = offset;
  *size = 1;
  return table->types;
}

void type_find_value(struct type_ref ref, uint64_t offset, uint64_t *start, uint64_t *size) {
  const struct type *type = type_at(ref);
  for (unsigned i = 0; i < MOST_NESTING; i++) {
    const struct type *inner = &ref.table->types[type->target];
    uint64_t inner_size = size_in_bytes(ref.table, inner);
    uint64_t inner_start;
    if (type->kind == TYPE_ARRAY && inner_size && !is_character(ref.table, inner))
      inner_start = (offset - *start) / inner_size * inner_size;
    else if (type->kind == TYPE_STRUCT && !type->is_system && !type->is_declaration)
      inner = find_member(ref.table, type, offset - *start, &inner_start, &inner_size);
    else
      return;
    if (!range_fits(inner_start, inner_size, *size))
      return;
    *start += inner_start;
    *size = inner_size;
    type = inner;
  }
}
