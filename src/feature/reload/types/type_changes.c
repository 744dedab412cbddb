/* Comparing an old type with a new one, and saying what differs.
 *
 * It is a breadth-first search over pairs of types. Each pair remembers its verdict, so that many
 * variables which lead to the same types cost no more than one. */
#include "feature/reload/types/types.h"

#include <inttypes.h>

struct type_pair {
  struct type_ref old, new;
  uint32_t parent; /* the pair that the current search came from, or GRAFT_NONE */
  uint32_t field;  /* of the parent, or GRAFT_NONE for its target */
  uint32_t query;  /* the last search that met it */
  bool is_same;
  struct type_change change;
};

static const struct type_field *fields_of(struct type_ref ref) {
  return ref.table->fields + type_at(ref)->first_field;
}

static const char *name_in(struct type_ref ref, uint32_t name) {
  return ref.table->names + name;
}

static bool is_aggregate(const struct type *type) {
  return type->kind == TYPE_STRUCT || type->kind == TYPE_UNION || type->kind == TYPE_ENUM;
}

/* ---- Definitions by name ---- */

static struct name key_of(const struct type *type) {
  return name_sized((const char *)&type->key, sizeof type->key);
}

bool type_index_add(struct type_index *index, struct arena *arena, const struct type_table *table) {
  for (uint32_t i = 0; table && i < table->count; i++) {
    if (!table->types[i].key || table->types[i].is_declaration)
      continue;
    uint32_t entry = names_enter(&index->keys, arena, key_of(&table->types[i]));
    if (entry == GRAFT_NONE ||
        (entry == index->definitions.count &&
         !VECTOR_PUSH(arena, &index->definitions, (struct type_ref){table, i})))
      return false;
  }
  return true;
}

struct type_ref type_index_find(const struct type_index *index, const struct type *type) {
  uint32_t entry =
      type->key && index->definitions.count ? names_find(&index->keys, key_of(type)) : GRAFT_NONE;
  return entry == GRAFT_NONE ? (struct type_ref){0} : index->definitions.items[entry];
}

static struct type_ref with_definition(const struct type_index *index, struct type_ref ref) {
  struct type_ref found = type_at(ref)->is_declaration ? type_index_find(index, type_at(ref)) : ref;
  return found.table ? found : ref;
}

/* ---- Words ---- */

/* Never NULL: a failure is in the arena's error. */
#define SAY(comparer, ...) or_blank(arena_format((comparer)->arena, __VA_ARGS__))

static const char *or_blank(const char *text) {
  return text ? text : "";
}

static const char *spell(struct type_comparer *comparer, struct type_ref ref) {
  enum {
    MOST_SUFFIXES = 8
  };
  static const char *const keywords[TYPE_VARIABLE + 1] = {
      "void", "", "", "", "struct ", "union ", "enum ", "a function", ""};
  const char *suffix = "";
  const struct type *type = type_at(ref);
  for (unsigned i = 0;
       i < MOST_SUFFIXES && (type->kind == TYPE_POINTER || type->kind == TYPE_ARRAY); i++) {
    suffix = type->kind == TYPE_POINTER ? SAY(comparer, " *%s", suffix)
                                        : SAY(comparer, "[%" PRIu64 "]%s", type->size, suffix);
    type = &ref.table->types[type->target];
  }
  const char *name = is_aggregate(type) && !type->name
                         ? "<unnamed>"
                         : name_in(ref, type->kind == TYPE_FUNCTION ? 0 : type->name);
  return SAY(comparer, "%s%s%s", keywords[type->kind], name, suffix);
}

/* Such as "field 'hp' of struct player". */
static const char *spell_field(struct type_comparer *comparer, struct type_ref owner,
                               uint32_t index) {
  const struct type_field *field = &fields_of(owner)[index];
  const char *name = name_in(owner, field->name);
  if (type_at(owner)->kind == TYPE_FUNCTION && !*name)
    return SAY(comparer, "parameter %" PRIu32, index + 1);
  if (type_at(owner)->kind == TYPE_FUNCTION)
    return SAY(comparer, "parameter '%s'", name);
  if (*name)
    return SAY(comparer, "field '%s' of %s", name, spell(comparer, owner));
  return SAY(comparer, "%s of %s", field->is_stored ? "a base or an unnamed field" : "an argument",
             spell(comparer, owner));
}

/* ---- One pair. Each of these returns what differs, or NULL. ---- */

static bool has_field(struct type_ref owner, const char *name) {
  for (uint32_t i = 0; i < type_at(owner)->field_count; i++)
    if (strcmp(name_in(owner, fields_of(owner)[i].name), name) == 0)
      return true;
  return false;
}

static const char *compare_fields(struct type_comparer *comparer, struct type_ref old,
                                  struct type_ref new) {
  uint32_t old_count = type_at(old)->field_count;
  uint32_t new_count = type_at(new)->field_count;
  bool is_function = type_at(old)->kind == TYPE_FUNCTION;
  for (uint32_t i = 0; i < max_u64(old_count, new_count); i++) {
    if (i == old_count)
      return SAY(comparer, "%s was added", spell_field(comparer, new, i));
    if (i == new_count)
      return SAY(comparer, "%s was removed", spell_field(comparer, old, i));
    const struct type_field *before = &fields_of(old)[i];
    const struct type_field *after = &fields_of(new)[i];
    const char *old_name = name_in(old, before->name);
    bool is_renamed = strcmp(old_name, name_in(new, after->name)) != 0;
    bool is_gone = is_renamed && (!*old_name || !has_field(new, old_name));
    if (is_gone && is_function) /* callers never knew the name */
      continue;
    if (is_gone && *old_name)
      return SAY(comparer, "%s was removed or renamed", spell_field(comparer, old, i));
    if (is_renamed && !has_field(old, name_in(new, after->name)))
      return SAY(comparer, "%s was added", spell_field(comparer, new, i));
    if (is_renamed)
      return SAY(comparer, "%s moved", spell_field(comparer, old, i));
    if (before->key != after->key)
      return SAY(comparer, "%s changed its width", spell_field(comparer, old, i));
  }
  return NULL;
}

static const char *compare_constants(struct type_comparer *comparer, struct type_ref old,
                                     struct type_ref new) {
  const struct type_field *before = fields_of(old) + type_at(old)->field_count;
  const struct type_field *after = fields_of(new) + type_at(new)->field_count;
  const struct type_field *old_end = before + type_at(old)->constant_count;
  const struct type_field *new_end = after + type_at(new)->constant_count;
  while (before < old_end && after < new_end) {
    uint64_t key = min_u64(before->key, after->key);
    if (before->key == after->key && before->value != after->value)
      return SAY(comparer,
                 type_at(old)->kind == TYPE_ENUM
                     ? "'%s' of %s changed its value"
                     : "virtual function '%s' of %s moved or changed its signature",
                 name_in(old, before->name), spell(comparer, old));
    before += before->key == key;
    after += after->key == key;
  }
  return NULL;
}

/* Whether they are different types altogether, rather than versions of one. */
static bool are_unrelated(struct type_ref old, struct type_ref new) {
  const struct type *a = type_at(old);
  const struct type *b = type_at(new);
  if (a->kind != b->kind || a->encoding != b->encoding)
    return true;
  if (a->kind == TYPE_ARRAY && a->field_count != b->field_count)
    return true;
  for (uint32_t i = 0; a->kind == TYPE_ARRAY && i < a->field_count; i++)
    if (fields_of(old)[i].value != fields_of(new)[i].value)
      return true;
  if (!is_aggregate(a))
    return a->size != b->size;
  /* The arguments of templates are compared as types, since compilers spell them in many ways. */
  size_t length = strcspn(name_in(old, a->name), "<");
  return a->name && b->name &&
         (length != strcspn(name_in(new, b->name), "<") ||
          memcmp(name_in(old, a->name), name_in(new, b->name), length) != 0);
}

/* The pair's types are unrelated, which changes the nearest field, parameter or result above it. */
static const char *blame_owner(struct type_comparer *comparer, const struct type_pair *pair) {
  const struct type_pair *owner = NULL;
  while (pair->parent != GRAFT_NONE) {
    owner = &comparer->pairs.items[pair->parent];
    if (type_at(owner->old)->kind != TYPE_POINTER && type_at(owner->old)->kind != TYPE_ARRAY)
      break;
    pair = owner;
    owner = NULL;
  }
  const char *subject = !owner || type_at(owner->old)->kind == TYPE_VARIABLE ? "its type"
                        : pair->field == GRAFT_NONE
                            ? "the result"
                            : spell_field(comparer, owner->old, pair->field);
  return SAY(comparer, "%s changed from %s to %s", subject, spell(comparer, pair->old),
             spell(comparer, pair->new));
}

static const char *compare_pair(struct type_comparer *comparer, const struct type_pair *pair) {
  if (are_unrelated(pair->old, pair->new))
    return blame_owner(comparer, pair);
  if (type_at(pair->old)->is_declaration || type_at(pair->new)->is_declaration)
    return NULL;
  const char *text = compare_constants(comparer, pair->old, pair->new);
  return text ? text : compare_fields(comparer, pair->old, pair->new);
}

/* Offsets and sizes mostly change because some field's type did, which is the better thing to
 * blame. So they are compared only when nothing else differs, as after a change of packing. */
static const char *compare_layouts(struct type_comparer *comparer, const struct type_pair *pair) {
  const struct type *old = type_at(pair->old);
  const struct type *new = type_at(pair->new);
  if (!is_aggregate(old) || old->is_declaration || new->is_declaration)
    return NULL;
  for (uint32_t i = 0; i < old->field_count; i++)
    if (fields_of(pair->old)[i].value != fields_of(pair->new)[i].value)
      return SAY(comparer, "%s moved", spell_field(comparer, pair->old, i));
  return old->size == new->size ? NULL
                                : SAY(comparer, "%s changed its size", spell(comparer, pair->old));
}

/* ---- The search ---- */

static bool enqueue(struct type_comparer *comparer, struct type_pair pair) {
  pair.old = with_definition(&comparer->old, pair.old);
  pair.new = with_definition(&comparer->new, pair.new);
  const struct type *both[] = {type_at(pair.old), type_at(pair.new)};
  struct name key = name_sized((const char *)both, sizeof both);
  uint32_t index = comparer->pairs.count ? names_find(&comparer->seen, key) : GRAFT_NONE;
  if (index == GRAFT_NONE) {
    key.text = arena_copy(comparer->arena, (const void *)both, sizeof both);
    index = key.text ? names_enter(&comparer->seen, comparer->arena, key) : GRAFT_NONE;
    if (index == GRAFT_NONE || !VECTOR_PUSH(comparer->arena, &comparer->pairs, pair))
      return false;
  }
  struct type_pair *known = &comparer->pairs.items[index];
  if (known->is_same || known->query == comparer->query)
    return true;
  known->query = comparer->query;
  known->parent = pair.parent;
  known->field = pair.field;
  return VECTOR_PUSH(comparer->arena, &comparer->queue, index);
}

static bool is_void_pointer(struct type_ref ref) {
  const struct type *type = type_at(ref);
  if (type->kind == TYPE_ARRAY)
    type = &ref.table->types[type->target];
  return type->kind == TYPE_POINTER && !type->target;
}

static bool enqueue_parts(struct type_comparer *comparer, uint32_t index) {
  struct type_pair pair = comparer->pairs.items[index];
  const struct type *old = type_at(pair.old);
  const struct type *new = type_at(pair.new);
  uint32_t count = old->is_declaration || new->is_declaration ? 0 : old->field_count;
  for (uint32_t i = 0; i <= count; i++) {
    struct type_pair part = {
        {pair.old.table, i < count ? fields_of(pair.old)[i].type : old->target},
        {pair.new.table, i < count ? fields_of(pair.new)[i].type : new->target},
        index,
        .field = i < count ? i : GRAFT_NONE};
    bool is_users = is_aggregate(old) ? !old->is_system : pair.parent == GRAFT_NONE;
    comparer->met_void_pointer |= is_users && is_void_pointer(part.old);
    if ((part.old.index || part.new.index) && !enqueue(comparer, part))
      return false;
  }
  return true;
}

/* Gives the change to each pair on the way from the first to the one that has it. */
static struct type_change spread(struct type_comparer *comparer, uint32_t index,
                                 struct type_change change) {
  for (; index != GRAFT_NONE; index = comparer->pairs.items[index].parent) {
    struct type_pair *pair = &comparer->pairs.items[index];
    bool are_versions = is_aggregate(type_at(pair->old)) && !are_unrelated(pair->old, pair->new);
    if (are_versions && !change.culprit)
      change.culprit = type_at(pair->old);
    /* The words for unrelated types depend on the way there. */
    if (change.culprit)
      pair->change = change;
  }
  return change;
}

struct type_change types_compare(struct type_comparer *comparer, struct type_ref old,
                                 struct type_ref new) {
  comparer->query++;
  comparer->queue.count = 0;
  comparer->met_void_pointer |= is_void_pointer(old);
  if (!enqueue(comparer, (struct type_pair){old, new, GRAFT_NONE, .field = GRAFT_NONE}))
    return (struct type_change){0};
  for (uint32_t i = 0; i < comparer->queue.count; i++) {
    uint32_t index = comparer->queue.items[i];
    const struct type_pair *pair = &comparer->pairs.items[index];
    struct type_change change = pair->change;
    if (!change.text)
      change = (struct type_change){.text = compare_pair(comparer, pair)};
    if (change.text)
      return spread(comparer, index, change);
    if (!enqueue_parts(comparer, index))
      return (struct type_change){0};
  }
  VECTOR_FOR_EACH (index, &comparer->queue) {
    const char *text = compare_layouts(comparer, &comparer->pairs.items[*index]);
    if (text)
      return spread(comparer, *index, (struct type_change){.text = text});
  }
  VECTOR_FOR_EACH (index, &comparer->queue)
    comparer->pairs.items[*index].is_same = true;
  return (struct type_change){0};
}
