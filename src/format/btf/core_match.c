/* When CO-RE takes a program's type and a target's for the same. */
#include "format/btf/core.h"

enum {
  LONGEST_NAME = 512, /* the kernel's limit */
  MAX_NESTING = 32,
};

struct name core_essential_name(const char *name) {
  size_t length = 0;
  while (length < LONGEST_NAME && name[length])
    length++;
  for (size_t at = length; at >= sizeof "a___b" - 1; at--)
    if (name[at - 5] != '_' && !memcmp(name + at - 4, "___", 3) && name[at - 1] != '_')
      return name_sized(name, at - 4);
  return name_sized(name, length);
}

bool core_names_match(const char *a, const char *b) {
  return *a == *b && (!*a || name_equals(core_essential_name(a), core_essential_name(b)));
}

uint32_t core_find_enumerator(struct core_target *target, struct btf_type type, const char *name) {
  uint32_t index = 0;
  while (index < type.count && core_take_step(target) &&
         !core_names_match(btf_member(&target->btf, type, index).name, name))
    index++;
  return index;
}

/* Two structs or prototypes whose members are being compared. */
struct level {
  struct btf_type local, target;
  uint32_t next;
  bool is_behind_pointer;
};

struct walk {
  struct core_target *target;
  const struct btf *local;
  enum core_strictness strictness;
  struct level levels[MAX_NESTING];
  unsigned depth;
};

static unsigned kind_of(const struct walk *walk, struct btf_type type, bool is_behind_pointer) {
  if (type.kind == BTF_UNION && walk->strictness == CORE_AS_FIELDS)
    return BTF_STRUCT;
  if (type.kind == BTF_FORWARD && is_behind_pointer && walk->strictness == CORE_MATCHING)
    return type.has_flag ? BTF_UNION : BTF_STRUCT;
  return type.kind == BTF_ENUM64 ? BTF_ENUM : type.kind;
}

static bool enums_agree(struct walk *walk, struct btf_type local, struct btf_type target) {
  if (walk->strictness == CORE_AS_FIELDS)
    return !*local.name || !*target.name || core_names_match(local.name, target.name);
  if (walk->strictness == CORE_COMPATIBLE)
    return true;
  for (uint32_t i = 0; i < local.count; i++)
    if (core_find_enumerator(walk->target, target, btf_member(walk->local, local, i).name) ==
        target.count)
      return false;
  return local.value == target.value;
}

static bool add_level(struct walk *walk, struct level level) {
  if (walk->depth == MAX_NESTING)
    return false;
  walk->levels[walk->depth++] = level;
  return true;
}

/* Compares two types down to the first struct or prototype, for which it may add a level. */
static bool compare(struct walk *walk, uint32_t local_id, uint32_t target_id, bool behind_pointer) {
  bool must_match = walk->strictness == CORE_MATCHING;
  while (core_take_step(walk->target)) {
    struct btf_type local = btf_plain_type(walk->local, local_id);
    struct btf_type target = btf_plain_type(&walk->target->btf, target_id);
    struct level level = {local, target, 0, behind_pointer};
    unsigned kind = kind_of(walk, local, behind_pointer);
    /* Compilers spell an integer's name in different ways, so only its size and sign count. */
    if (kind != kind_of(walk, target, behind_pointer) ||
        (must_match && kind != BTF_INT && !core_names_match(local.name, target.name)))
      return false;
    switch (kind) {
    case BTF_POINTER:
      if (walk->strictness == CORE_AS_FIELDS)
        return true;
      behind_pointer = true;
      local_id = local.value;
      target_id = target.value;
      break;
    case BTF_ARRAY:
      if (must_match && btf_element_count(local) != btf_element_count(target))
        return false;
      local_id = btf_element_type(local);
      target_id = btf_element_type(target);
      break;
    case BTF_PROTOTYPE:
      return local.count == target.count && add_level(walk, level);
    case BTF_STRUCT:
    case BTF_UNION:
      return !must_match || behind_pointer || add_level(walk, level);
    case BTF_ENUM:
      return enums_agree(walk, local, target);
    default:
      return !must_match ||
             (local.value == target.value && btf_is_signed(local) == btf_is_signed(target));
    }
  }
  return false;
}

static bool has_member(struct core_target *target, struct btf_type type, const char *name) {
  for (uint32_t i = 0; btf_is_composite(type) && i < type.count && core_take_step(target); i++)
    if (core_names_match(btf_member(&target->btf, type, i).name, name))
      return true;
  return false;
}

/* The type of the target's member for `member`, or zero. One with no name is known by its first
 * member's. */
static uint32_t find_counterpart(struct walk *walk, struct btf_type target,
                                 struct btf_member member) {
  const struct btf *btf = &walk->target->btf;
  struct btf_type inner = btf_plain_type(walk->local, member.type);
  bool is_anonymous = !*member.name && btf_is_composite(inner) && inner.count;
  for (uint32_t i = 0; i < target.count && core_take_step(walk->target); i++) {
    struct btf_member other = btf_member(btf, target, i);
    if (core_names_match(member.name, other.name) &&
        (!is_anonymous || has_member(walk->target, btf_plain_type(btf, other.type),
                                     btf_member(walk->local, inner, 0).name)))
      return other.type;
  }
  return 0;
}

static bool compare_next_member(struct walk *walk) {
  struct level *level = &walk->levels[walk->depth - 1];
  bool is_prototype = level->local.kind == BTF_PROTOTYPE;
  uint32_t index = level->next++;
  if (index == level->local.count) {
    walk->depth--;
    return !is_prototype ||
           compare(walk, level->local.value, level->target.value, level->is_behind_pointer);
  }
  struct btf_member member = btf_member(walk->local, level->local, index);
  uint32_t other = is_prototype ? btf_member(&walk->target->btf, level->target, index).type
                                : find_counterpart(walk, level->target, member);
  return compare(walk, member.type, other, level->is_behind_pointer);
}

bool core_types_agree(struct core_target *target, uint32_t target_id, const struct btf *local,
                      uint32_t local_id, enum core_strictness strictness) {
  struct walk walk = {target, local, strictness, .depth = 0};
  bool agree = compare(&walk, local_id, target_id, false);
  while (agree && walk.depth)
    agree = compare_next_member(&walk);
  return agree;
}
