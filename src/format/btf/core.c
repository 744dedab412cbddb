/* Resolving one CO-RE relocation. It names a type, and a path into it by indices. Each type of the
 * target that has the same name is a candidate, in which the path is followed by the names of its
 * members. */
#include "format/btf/core.h"

enum {
  MAX_PATH = 64,
  MAX_ANONYMOUS_DEPTH = 32,
  STEPS_FOR_A_RELOCATION = 1 << 20,
};

static const char damaged[] = "its access string does not fit its type";

struct path {
  uint32_t indices[MAX_PATH];
  uint32_t length;
};

/* Where a path has led so far. */
struct field {
  uint32_t type;
  uint64_t bit_offset;
  uint32_t bit_size;
};

bool core_index_target(struct core_target *target, struct arena *arena) {
  uint32_t count = target->btf.offsets.count;
  target->previous = arena_array(arena, count + (size_t)1, sizeof(uint32_t), 0);
  for (uint32_t id = 1; target->previous && id <= count; id++) {
    struct btf_type type = btf_type(&target->btf, id);
    if (!*type.name || type.kind == BTF_FUNCTION || type.kind == BTF_VARIABLE)
      continue;
    uint32_t name = names_enter(&target->names, arena, core_essential_name(type.name));
    if (name == GRAFT_NONE)
      return false;
    target->previous[id] = target->names.entries.items[name].symbol;
    target->names.entries.items[name].symbol = id;
  }
  return target->previous;
}

static bool parse_path(const char *text, struct path *path) {
  for (path->length = 0; path->length < MAX_PATH; text++) {
    uint64_t index = 0;
    const char *start = text;
    for (; *text >= '0' && *text <= '9' && text - start < 10; text++)
      index = index * 10 + (*text - '0');
    path->indices[path->length++] = (uint32_t)index;
    if (text == start || index > UINT32_MAX || *text != ':')
      return text != start && index <= UINT32_MAX && !*text;
  }
  return false;
}

/* ---- Fields ---- */

static void enter_member(struct field *field, struct btf_member member) {
  *field = (struct field){member.type, field->bit_offset + member.value, member.bit_size};
}

static void enter_element(const struct btf *btf, struct field *field, uint32_t type,
                          uint32_t index) {
  *field = (struct field){type, field->bit_offset + (uint64_t)index * btf_size(btf, type) * 8, 0};
}

/* Looks inside anonymous structs and unions too, since fields move in and out of them. */
static bool enter_named_member(struct core_target *target, struct field *field, const char *name) {
  struct {
    struct field field;
    uint32_t next;
  } levels[MAX_ANONYMOUS_DEPTH] = {{*field, 0}};
  for (unsigned depth = 1; depth && core_take_step(target);) {
    struct btf_type type = btf_plain_type(&target->btf, levels[depth - 1].field.type);
    if (!btf_is_composite(type) || levels[depth - 1].next == type.count) {
      depth--;
      continue;
    }
    struct btf_member member = btf_member(&target->btf, type, levels[depth - 1].next++);
    *field = levels[depth - 1].field;
    enter_member(field, member);
    if (!strcmp(member.name, name))
      return true;
    if (!*member.name && depth < MAX_ANONYMOUS_DEPTH) {
      levels[depth].field = *field;
      levels[depth++].next = 0;
    }
  }
  return false;
}

/* Follows the path in both types. Sets *is_found, or returns false if the path is damaged. */
static bool follow_path(struct core_target *target, const struct btf *btf, const struct path *path,
                        struct field *local, struct field *found, bool *is_found) {
  enter_element(btf, local, local->type, path->indices[0]);
  enter_element(&target->btf, found, found->type, path->indices[0]);
  *is_found = true;
  for (uint32_t i = 1; i < path->length && *is_found; i++) {
    struct btf_type type = btf_plain_type(btf, local->type);
    uint32_t index = path->indices[i];
    if (type.kind == BTF_ARRAY) {
      struct btf_type array = btf_plain_type(&target->btf, found->type);
      enter_element(btf, local, btf_element_type(type), index);
      *is_found = array.kind == BTF_ARRAY &&
                  (index < btf_element_count(array) || !btf_element_count(array));
      if (*is_found)
        enter_element(&target->btf, found, btf_element_type(array), index);
      continue;
    }
    if (!btf_is_composite(type) || index >= type.count)
      return false;
    struct btf_member member = btf_member(btf, type, index);
    enter_member(local, member);
    *is_found =
        !*member.name || (enter_named_member(target, found, member.name) &&
                          core_types_agree(target, found->type, btf, local->type, CORE_AS_FIELDS));
  }
  return true;
}

/* An array is loaded an element at a time. */
static uint32_t loaded_type(const struct btf *btf, uint32_t id) {
  for (int i = 0; i < MAX_PATH && btf_plain_type(btf, id).kind == BTF_ARRAY; i++)
    id = btf_element_type(btf_plain_type(btf, id));
  return id;
}

static bool is_zero_extended(struct btf_type type) {
  return type.kind == BTF_POINTER || (type.kind == BTF_INT && !btf_is_signed(type));
}

static void compare_sizes(const struct btf *local_btf, uint32_t local, const struct btf *btf,
                          uint32_t found, struct core_result *result) {
  local = loaded_type(local_btf, local);
  found = loaded_type(btf, found);
  if (btf_size(local_btf, local) == btf_size(btf, found))
    return;
  result->new_size = btf_size(btf, found);
  result->can_resize = is_zero_extended(btf_plain_type(local_btf, local)) &&
                       is_zero_extended(btf_plain_type(btf, found));
}

/* A bit-field is read with the smallest aligned load, no smaller than its type, that holds it. */
static const char *measure_field(const struct btf *btf, struct field field, uint32_t kind,
                                 uint64_t *value) {
  uint64_t size = btf_size(btf, field.type), offset = field.bit_offset / 8;
  uint64_t bits = field.bit_size ? field.bit_size : size * 8;
  for (; field.bit_size; size *= 2) {
    if (!size || size > sizeof(uint64_t))
      return "its bit-field cannot be read with one load";
    offset = field.bit_offset / 8 / size * size;
    if (field.bit_offset + bits <= (offset + size) * 8)
      break;
  }
  const uint64_t values[] = {
      [CORE_FIELD_OFFSET] = offset,
      [CORE_FIELD_SIZE] = size,
      [CORE_FIELD_EXISTS] = true,
      [CORE_FIELD_SIGNED] = btf_is_signed(btf_plain_type(btf, field.type)),
      [CORE_FIELD_LEFT_SHIFT] = 64 - (field.bit_offset + bits - offset * 8),
      [CORE_FIELD_RIGHT_SHIFT] = 64 - bits,
  };
  *value = values[kind];
  return NULL;
}

static const char *try_field(struct core_target *target, const struct core_relocation *relocation,
                             const struct path *path, uint32_t id, struct core_result *result) {
  struct field local = {relocation->type, 0, 0}, found = {id, 0, 0};
  bool is_found = false;
  if (!follow_path(target, relocation->btf, path, &local, &found, &is_found))
    return damaged;
  result->is_missing = !is_found;
  if (!is_found)
    return NULL;
  if (relocation->kind == CORE_FIELD_OFFSET && !local.bit_size && !found.bit_size)
    compare_sizes(relocation->btf, local.type, &target->btf, found.type, result);
  return measure_field(&target->btf, found, relocation->kind, &result->value);
}

/* ---- Candidates ---- */

static const char *try_enumerator(struct core_target *target,
                                  const struct core_relocation *relocation, uint32_t index,
                                  uint32_t id, struct core_result *result) {
  struct btf_type local = btf_plain_type(relocation->btf, relocation->type);
  struct btf_type found = btf_plain_type(&target->btf, id);
  if (!btf_is_enum(local) || index >= local.count)
    return damaged;
  if (btf_is_enum(found))
    index = core_find_enumerator(target, found, btf_member(relocation->btf, local, index).name);
  result->is_missing = !btf_is_enum(found) || index == found.count;
  if (!result->is_missing && relocation->kind == CORE_ENUMERATOR_VALUE)
    result->value = btf_member(&target->btf, found, index).value;
  return NULL;
}

static const char *try_candidate(struct core_target *target,
                                 const struct core_relocation *relocation, const struct path *path,
                                 uint32_t id, struct core_result *result) {
  uint32_t kind = relocation->kind;
  struct btf_type local = btf_type(relocation->btf, relocation->type);
  struct btf_type found = btf_type(&target->btf, id);
  *result = (struct core_result){.value = true};
  result->is_missing = local.kind != found.kind && !(btf_is_enum(local) && btf_is_enum(found));
  if (result->is_missing)
    return NULL;
  if (kind <= CORE_FIELD_RIGHT_SHIFT)
    return try_field(target, relocation, path, id, result);
  if (kind == CORE_ENUMERATOR_EXISTS || kind == CORE_ENUMERATOR_VALUE)
    return try_enumerator(target, relocation, path->indices[0], id, result);
  result->is_missing =
      !core_types_agree(target, id, relocation->btf, relocation->type,
                        kind == CORE_TYPE_MATCHES ? CORE_MATCHING : CORE_COMPATIBLE);
  if (kind == CORE_TARGET_ID || kind == CORE_TYPE_SIZE)
    result->value = kind == CORE_TARGET_ID ? id : btf_size(&target->btf, id);
  return NULL;
}

const char *core_resolve(struct core_target *target, const struct core_relocation *relocation,
                         struct core_result *result) {
  const char *name = btf_type(relocation->btf, relocation->type).name;
  uint32_t kind = relocation->kind;
  struct path path;
  if (kind >= CORE_KIND_COUNT)
    return "its kind is unknown";
  if (!parse_path(relocation->access, &path))
    return damaged;
  *result = (struct core_result){relocation->type, .is_missing = kind != CORE_LOCAL_ID};
  if (kind == CORE_LOCAL_ID)
    return NULL;
  if (!*name)
    return "its type has no name to look for";
  target->budget = STEPS_FOR_A_RELOCATION;
  uint32_t entry = names_find(&target->names, core_essential_name(name));
  uint32_t id = entry == GRAFT_NONE ? GRAFT_NONE : target->names.entries.items[entry].symbol;
  for (; id != GRAFT_NONE && core_take_step(target); id = target->previous[id]) {
    struct core_result next;
    const char *fault = try_candidate(target, relocation, &path, id, &next);
    if (fault)
      return fault;
    if (!next.is_missing && !result->is_missing && next.value != result->value)
      return "the target has several types of that name, which give different results";
    if (!next.is_missing)
      *result = next;
  }
  if (!target->budget)
    return "its types are too large to compare";
  /* If the target lacks the type, field or enumerator, a relocation for its existence or for a
   * property of a type has the result zero. */
  if (result->is_missing && kind != CORE_ENUMERATOR_VALUE &&
      (kind == CORE_FIELD_EXISTS || kind > CORE_FIELD_RIGHT_SHIFT))
    *result = (struct core_result){0};
  return NULL;
}
