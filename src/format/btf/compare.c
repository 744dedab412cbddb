/* Whether two objects declare a function, a variable or a map in the same way.
 *
 * The rules are those of libbpf's linker. Typedefs, qualifiers, signedness and the names of
 * parameters do not count, and behind a pointer a struct is known by its name alone. Unlike libbpf,
 * graft also compares the lengths of arrays, where both declarations give one. */
#include "format/btf/btf.h"

#include "format/size_budget.h"

enum {
  MAX_NESTING = 64
};

enum rule {
  BY_MEMBERS,
  BY_NAME, /* behind a pointer */
  AS_MAP,
};

/* Two structs or prototypes whose members are being compared. */
struct level {
  uint32_t id[2];
  uint32_t next;
  enum rule rule;
};

struct walk {
  struct btf_comparison *comparison;
  struct level levels[MAX_NESTING];
  unsigned depth;
  bool is_too_complex;
};

static bool take_steps(struct walk *walk, uint64_t steps) {
  walk->is_too_complex |= walk->depth == MAX_NESTING || !spend(&walk->comparison->budget, steps);
  return !walk->is_too_complex;
}

static bool same_name(struct walk *walk, const char *a, const char *b) {
  return take_steps(walk, 1 + strlen(a) / 16) && !strcmp(a, b);
}

static unsigned kind_of(struct btf_type type, enum rule rule) {
  if (type.kind == BTF_FORWARD && rule == BY_NAME)
    return type.has_flag ? BTF_UNION : BTF_STRUCT;
  return type.kind == BTF_ENUM64 ? BTF_ENUM : type.kind;
}

static bool lengths_agree(struct btf_type a, struct btf_type b) {
  return btf_element_count(a) == btf_element_count(b) || !btf_element_count(a) ||
         !btf_element_count(b);
}

/* Compares two types down to the first struct or prototype, for which it adds a level. */
static bool compare_types(struct walk *walk, uint32_t left, uint32_t right, enum rule rule) {
  struct btf_comparison *comparison = walk->comparison;
  while (take_steps(walk, 1)) {
    left = btf_plain_id(comparison->btf[0], left);
    right = btf_plain_id(comparison->btf[1], right);
    comparison->id[0] = left;
    comparison->id[1] = right;
    struct btf_type a = btf_type(comparison->btf[0], left), b = btf_type(comparison->btf[1], right);
    unsigned kind = kind_of(a, rule);
    if (kind != kind_of(b, rule))
      return false;
    switch (kind) {
    case BTF_POINTER:
      rule = rule == AS_MAP ? AS_MAP : BY_NAME;
      /* fall through */
    case BTF_FUNCTION:
    case BTF_VARIABLE:
      left = a.value;
      right = b.value;
      break;
    case BTF_ARRAY:
      if (!lengths_agree(a, b))
        return false;
      left = btf_element_type(a);
      right = btf_element_type(b);
      break;
    case BTF_STRUCT:
    case BTF_UNION:
      if (rule != AS_MAP && !same_name(walk, a.name, b.name))
        return false;
      /* fall through */
    case BTF_PROTOTYPE:
      if (kind == BTF_PROTOTYPE || rule != BY_NAME)
        walk->levels[walk->depth++] = (struct level){{left, right}, 0, rule};
      return true;
    case BTF_ENUM:
      return a.value == b.value && same_name(walk, a.name, b.name);
    default:
      return a.value == b.value;
    }
  }
  return false;
}

static struct btf_member find_field(struct walk *walk, const struct btf *btf, struct btf_type type,
                                    const char *name) {
  for (uint32_t i = 0; i < type.count && !walk->is_too_complex; i++)
    if (same_name(walk, btf_member(btf, type, i).name, name))
      return btf_member(btf, type, i);
  return (struct btf_member){0};
}

/* What __uint or __ulong gave a field of a map. One that is left out is zero. */
static uint64_t number_in(const struct btf *btf, uint32_t id) {
  struct btf_type type = btf_plain_type(btf, id);
  if (btf_is_enum(type))
    return type.count ? btf_member(btf, type, 0).value : 0;
  type = btf_type(btf, type.kind == BTF_POINTER ? type.value : 0);
  return type.kind == BTF_ARRAY ? btf_element_count(type) : 0;
}

/* A map's fields may come in any order. */
static bool compare_map_field(struct walk *walk, const struct btf_type types[2], const char *name) {
  const struct btf *const *btf = walk->comparison->btf;
  uint32_t left = find_field(walk, btf[0], types[0], name).type;
  uint32_t right = find_field(walk, btf[1], types[1], name).type;
  if (!strcmp(name, "values"))
    return compare_types(walk, left, right, AS_MAP);
  if (!strcmp(name, "key") || !strcmp(name, "value"))
    return compare_types(walk, btf_plain_type(btf[0], left).value,
                         btf_plain_type(btf[1], right).value, BY_MEMBERS);
  return number_in(btf[0], left) == number_in(btf[1], right);
}

static bool compare_next_member(struct walk *walk) {
  const struct btf *const *btf = walk->comparison->btf;
  struct level *level = &walk->levels[walk->depth - 1];
  struct btf_type types[2] = {btf_type(btf[0], level->id[0]), btf_type(btf[1], level->id[1])};
  uint32_t index = level->next++, count = types[0].count;
  bool is_prototype = types[0].kind == BTF_PROTOTYPE;
  enum rule rule = level->rule == AS_MAP ? BY_NAME : level->rule;
  if (level->rule == AS_MAP && !is_prototype) {
    bool side = index >= count;
    if (index < count + types[1].count)
      return compare_map_field(walk, types,
                               btf_member(btf[side], types[side], index - side * count).name);
  } else if (count != types[1].count || (!is_prototype && types[0].value != types[1].value)) {
    return false;
  } else if (index < count) {
    struct btf_member a = btf_member(btf[0], types[0], index);
    struct btf_member b = btf_member(btf[1], types[1], index);
    if (a.value != b.value || a.bit_size != b.bit_size)
      return false;
    return (is_prototype || same_name(walk, a.name, b.name)) &&
           compare_types(walk, a.type, b.type, rule);
  } else if (is_prototype && index == count) {
    return compare_types(walk, types[0].value, types[1].value, rule);
  }
  walk->depth--;
  return true;
}

enum btf_verdict btf_compare(struct btf_comparison *comparison) {
  struct walk walk = {.comparison = comparison};
  bool agree = compare_types(&walk, comparison->id[0], comparison->id[1],
                             comparison->is_map ? AS_MAP : BY_MEMBERS);
  while (agree && walk.depth && !walk.is_too_complex)
    agree = compare_next_member(&walk);
  if (walk.is_too_complex)
    return BTF_TOO_COMPLEX;
  /* A member that differs is easiest to find when its whole struct is shown. */
  comparison->is_map = false;
  const struct level *level = walk.depth ? &walk.levels[walk.depth - 1] : NULL;
  if (level && btf_is_composite(btf_type(comparison->btf[0], level->id[0]))) {
    memcpy(comparison->id, level->id, sizeof comparison->id);
    comparison->is_map = level->rule == AS_MAP;
  }
  return agree ? BTF_AGREE : BTF_DIFFER;
}
