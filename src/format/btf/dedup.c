/* Finding the equal types among those of many objects.
 *
 * Types refer to each other in cycles, but in C each cycle passes through a struct or a union that
 * has a name. So a reference to such a type is compared by a label, which at first is just its tag,
 * as in "struct sock". What remains has no cycles, and one round of hash-consing sorts it into
 * classes. A forward declaration has the same label as the definition, which matters because each
 * object defines only the structs that it looks into.
 *
 * If every tag ends up with one class of definitions, that is the result, as it is when all objects
 * include one vmlinux.h. Otherwise the definitions of such a tag get a label for each class, and
 * rounds follow until no class splits: the partition refinement that minimises an automaton. They
 * visit only the types from which such a tag can be reached. */
#include "format/btf/merge.h"
#include "format/size_budget.h"

/* A reference is compared by its target's key: a class, or one of these. */
#define LABEL 0x80000000U    /* with a tag, or with the number of tags plus a class */
#define IDENTITY 0x40000000U /* with a merged id: it equals only a reference to that very type */
#define UNVISITED UINT32_MAX
#define WAITING (UINT32_MAX - 1) /* for the types that it refers to */

#define AMBIGUOUS UINT32_MAX

enum {
  MAX_ROUNDS = 48,
  MAX_LOOKALIKES = 256, /* that differ only in the names of members, which are not hashed */
  LONG_STRING = 2048,
};

struct slot {
  uint32_t hash, class;
};

struct dedup {
  struct btf_merger *merger;
  uint32_t *keys; /* by merged id */
  uint32_t *tags; /* by merged id; zero unless it is a named struct or union */
  uint32_t tag_count;
  uint32_t *definitions;  /* by tag: the class of its definitions, zero, or AMBIGUOUS */
  VECTOR(uint32_t) words; /* each class's record, with keys for its references */
  VECTOR(uint32_t) stack;
  struct slot *slots;
  uint32_t mask;
  uint32_t last_class;
  uint8_t round;

  /* The input in hand. */
  uint32_t input_index;
  struct btf_input input;
  uint32_t last_reference;
  bool has_long_strings;
  uint64_t name_budget;
};

/* ---- One round ---- */

static const char *string_at(const struct btf *btf, struct btf_record record, uint32_t index) {
  return (const char *)btf->strings.data + btf_word(record, index);
}

static bool is_sound_name(struct dedup *dedup, uint32_t offset) {
  struct bytes strings = dedup->input.btf->strings;
  return offset < strings.size &&
         (LIKELY(!dedup->has_long_strings) ||
          spend(&dedup->name_budget, strlen((const char *)strings.data + offset)));
}

/* The number of the type's own name, or GRAFT_NONE. */
static uint32_t enter_name(struct dedup *dedup, struct btf_record record) {
  if (!btf_word(record, 0))
    return 0;
  if (!is_sound_name(dedup, btf_word(record, 0)))
    return GRAFT_NONE;
  return names_enter(&dedup->merger->strings, dedup->merger->arena,
                     name_of_inline(string_at(dedup->input.btf, record, 0)));
}

static bool have_same_names(const struct dedup *dedup, struct btf_record record,
                            const struct btf_class *class) {
  const struct btf *btf = dedup->merger->inputs.items[class->input].btf;
  struct btf_record other = {.bytes = btf->types.data + btf->offsets.items[class->id - 1]};
  const char *ours = (const char *)dedup->input.btf->strings.data;
  const char *theirs = (const char *)btf->strings.data;
  for (size_t at = BTF_FIRST_MEMBER_WORD; at < record.names_end; at += record.name_step)
    if (strcmp(ours + btf_word(record, at), theirs + btf_word(other, at)) != 0)
      return false;
  return true;
}

/* Records of different sizes differ in their first words, which have the kind and the count. */
static inline bool are_equal(const uint32_t *a, const uint32_t *b, uint32_t size) {
  return load64(a) == load64(b) && a[2] == b[2] &&
         (size == BTF_FIRST_MEMBER_WORD || memcmp(a, b, size * sizeof *a) == 0);
}

__attribute__((noinline)) static bool grow_table(struct dedup *dedup) {
  uint32_t mask = dedup->mask ? 4 * dedup->mask + 3 : 1023;
  struct slot *slots = arena_array(dedup->merger->arena, mask + (size_t)1, sizeof *slots, 0);
  if (!slots)
    return false;
  for (uint32_t i = 0; dedup->mask && i <= dedup->mask; i++) {
    uint32_t probe = dedup->slots[i].hash;
    while (dedup->slots[i].class && slots[probe & mask].class)
      probe++;
    if (dedup->slots[i].class)
      slots[probe & mask] = dedup->slots[i];
  }
  dedup->slots = slots;
  dedup->mask = mask;
  return true;
}

static uint32_t hash_record(const struct dedup *dedup, struct btf_record record,
                            const uint32_t *words) {
  uint64_t hash = (uintptr_t)dedup; /* unknown to the input, which could otherwise collide */
  if (!words[0] && record.names_end > BTF_FIRST_MEMBER_WORD)
    hash ^= name_of_inline(string_at(dedup->input.btf, record, BTF_FIRST_MEMBER_WORD)).hash;
  for (uint32_t at = 0; at < record.size; at += 4) /* zeros follow the record */
    hash = name_mix(load64(words + at) ^ hash, load64(words + at + 2) ^ (uintptr_t)dedup);
  return (uint32_t)hash;
}

/* The type's record is just past the end of dedup->words. Returns zero without memory. */
static uint32_t find_class(struct dedup *dedup, uint32_t id, struct btf_record record) {
  struct btf_merger *merger = dedup->merger;
  const uint32_t *words = dedup->words.items + dedup->words.count;
  if (merger->classes.count > dedup->mask / 2 && !grow_table(dedup))
    return 0;
  uint32_t hash = hash_record(dedup, record, words), lookalikes = 0;
  /* Two static variables that look alike are still two. */
  for (uint32_t probe = hash; record.kind != BTF_VARIABLE && lookalikes < MAX_LOOKALIKES; probe++) {
    struct slot *slot = &dedup->slots[probe & dedup->mask];
    if (!slot->class) {
      *slot = (struct slot){hash, merger->classes.count};
      break;
    }
    struct btf_class *class = &merger->classes.items[slot->class];
    /* Classes of earlier rounds are not joined: the types that stand for them may have left. */
    if (slot->hash != hash || class->round != dedup->round ||
        !are_equal(dedup->words.items + class->key, words, record.size))
      continue;
    if (record.names_end <= BTF_FIRST_MEMBER_WORD || have_same_names(dedup, record, class))
      return slot->class;
    lookalikes++;
  }
  struct btf_class self = {dedup->input_index,        id,
                           .key = dedup->words.count, .tag = dedup->tags[dedup->input.base + id],
                           .round = dedup->round,     .may_split = dedup->round > 0};
  dedup->words.count += record.size;
  return VECTOR_PUSH(merger->arena, &merger->classes, self) ? merger->classes.count - 1 : 0;
}

/* Replaces each reference with its target's key, and pushes the targets that have none yet. A
 * reference to a type that is itself waiting closes a cycle without a name, which C cannot make. */
static inline bool translate_references(struct dedup *dedup, struct btf_record record,
                                        uint32_t *words) {
  const uint32_t *keys = dedup->keys;
  uint32_t base = dedup->input.reference_base, last = dedup->last_reference;
  for (size_t at = record.first_type; at < record.types_end; at += record.type_step) {
    uint32_t id = words[at];
    if (UNLIKELY(id > last))
      return false;
    uint32_t key = words[at] = id ? keys[base + id] : 0;
    if (LIKELY(key < WAITING))
      continue;
    words[at] = IDENTITY | (base + id);
    if (key == UNVISITED &&
        !VECTOR_PUSH(dedup->merger->arena, &dedup->stack, base + id - dedup->input.base))
      return false;
  }
  return true;
}

/* The names of members are compared as text, and only when all else is equal. */
static inline bool clear_member_names(struct dedup *dedup, struct btf_record record,
                                      uint32_t *words) {
  size_t unchecked = dedup->has_long_strings ? 0 : dedup->input.btf->strings.size;
  for (size_t at = BTF_FIRST_MEMBER_WORD; at < record.names_end; at += record.name_step) {
    if (UNLIKELY(words[at] >= unchecked) && !is_sound_name(dedup, words[at]))
      return false;
    words[at] = 0;
  }
  return true;
}

/* Objects that include one header have long runs of the same types. Trying the class that came next
 * in the last run spares most types the hashing of their names and records. Zero if it differs. */
static inline uint32_t try_successor(struct dedup *dedup, struct btf_record record,
                                     uint32_t *words) {
  const struct btf_merger *merger = dedup->merger;
  uint32_t index = merger->classes.items[dedup->last_class].successor, name = words[0];
  const struct btf_class *class = &merger->classes.items[index];
  const uint32_t *key = dedup->words.items + class->key;
  if (!GRAFT_FAST_PATHS || !index || class->round != dedup->round || record.kind == BTF_VARIABLE)
    return 0;
  words[0] = key[0];
  if (!are_equal(key, words, record.size))
    return 0;
  if ((name || key[0]) &&
      (!is_sound_name(dedup, name) || strcmp(string_at(dedup->input.btf, record, 0),
                                             merger->strings.entries.items[key[0]].name.text) != 0))
    return 0;
  return record.names_end <= BTF_FIRST_MEMBER_WORD || have_same_names(dedup, record, class) ? index
                                                                                            : 0;
}

/* Gives the type its class, or else pushes the types that it must wait for. */
static inline bool visit(struct dedup *dedup, uint32_t id) {
  struct btf_record record = btf_record(dedup->input.btf, id);
  uint32_t merged = dedup->input.base + id, depth = dedup->stack.count, tag = dedup->tags[merged];
  if (!VECTOR_RESERVE(dedup->merger->arena, &dedup->words, record.size + 3))
    return false;
  uint32_t *words = dedup->words.items + dedup->words.count;
  memcpy(words, record.bytes, BTF_FIRST_MEMBER_WORD * sizeof *words); /* most have no more */
  if (record.size > BTF_FIRST_MEMBER_WORD)
    memcpy(words, record.bytes, record.size * sizeof *words);
  memset(words + record.size, 0, 3 * sizeof *words);
  if (!tag)
    dedup->keys[merged] = WAITING;
  if (!translate_references(dedup, record, words))
    return false;
  if (dedup->stack.count > depth)
    return true;
  if (!clear_member_names(dedup, record, words))
    return false;
  uint32_t class = try_successor(dedup, record, words);
  if (!class) {
    words[0] = enter_name(dedup, record);
    class = words[0] == GRAFT_NONE ? 0 : find_class(dedup, id, record);
    dedup->merger->classes.items[dedup->last_class].successor = class;
  }
  dedup->last_class = dedup->merger->class_of[merged] = class;
  if (!tag)
    dedup->keys[merged] = class;
  return class;
}

static bool classify(struct dedup *dedup, uint32_t id) {
  const uint32_t *class_of = dedup->merger->class_of + dedup->input.base;
  dedup->stack.items[0] = id;
  dedup->stack.count = 1;
  while (visit(dedup, id)) {
    while (class_of[id = dedup->stack.items[dedup->stack.count - 1]])
      if (--dedup->stack.count == 0)
        return true;
  }
  return false;
}

static void take_input(struct dedup *dedup, uint32_t index) {
  struct btf_input input = dedup->input = dedup->merger->inputs.items[index];
  struct bytes strings = input.btf->strings;
  dedup->merger->damaged_input = dedup->input_index = index;
  dedup->last_reference = input.base + input.btf->offsets.count - input.reference_base;
  dedup->name_budget = name_budget(input.btf->types.size + strings.size);
  dedup->has_long_strings = false;
  for (size_t at = 0; at + LONG_STRING <= strings.size; at += LONG_STRING)
    dedup->has_long_strings |= !memchr(strings.data + at, '\0', LONG_STRING);
}

static bool label_tags(struct dedup *dedup) {
  const struct btf *btf = dedup->input.btf;
  prefetch_all(btf->strings);
  for (uint32_t id = 1; id <= btf->offsets.count; id++) {
    struct btf_record record = {.bytes = btf->types.data + btf->offsets.items[id - 1]};
    prefetch_ahead(record.bytes);
    uint32_t info = btf_word(record, 1), kind = info >> 24 & 0x1f, tag = 0;
    if (kind == BTF_STRUCT || kind == BTF_UNION || kind == BTF_FORWARD) {
      uint32_t name = enter_name(dedup, record);
      if (name == GRAFT_NONE)
        return false;
      tag = name ? 2 * name + (kind == BTF_FORWARD ? info >> 31 : kind == BTF_UNION) : 0;
    }
    dedup->tags[dedup->input.base + id] = tag;
    dedup->keys[dedup->input.base + id] = tag ? LABEL | tag : UNVISITED;
  }
  return true;
}

/* Classifies the types that have no class. Compilers write a type before those that it refers to,
 * so going backwards, with named structs last, few types have to wait. */
static bool run_round(struct dedup *dedup) {
  for (uint32_t index = 0; index < dedup->merger->inputs.count; index++) {
    take_input(dedup, index);
    if (dedup->round == 0 && !label_tags(dedup))
      return false;
    const uint32_t *tags = dedup->tags + dedup->input.base;
    const uint32_t *class_of = dedup->merger->class_of + dedup->input.base;
    uint32_t count = dedup->input.btf->offsets.count;
    for (uint32_t id = count; id > 0; id--)
      if (!class_of[id] && !tags[id] && !classify(dedup, id))
        return false;
    for (uint32_t id = 1; id <= count; id++)
      if (!class_of[id] && !classify(dedup, id))
        return false;
  }
  return true;
}

/* ---- Between rounds ---- */

static bool is_definition(const struct dedup *dedup, const struct btf_class *class) {
  return class->tag && (dedup->words.items[class->key + 1] >> 24 & 0x1f) != BTF_FORWARD;
}

/* Returns by how many the classes of definitions outnumber their tags. */
static uint32_t collect_definitions(struct dedup *dedup) {
  uint32_t surplus = 0;
  memset(dedup->definitions, 0, dedup->tag_count * sizeof *dedup->definitions);
  for (uint32_t i = 1; i < dedup->merger->classes.count; i++) {
    const struct btf_class *class = &dedup->merger->classes.items[i];
    if (!is_definition(dedup, class) || (class->may_split && class->round != dedup->round))
      continue;
    uint32_t *definition = &dedup->definitions[class->tag];
    surplus += *definition != 0;
    *definition = *definition ? AMBIGUOUS : i;
  }
  return surplus;
}

static bool refers_to_splitting(const struct dedup *dedup, const struct btf_class *class) {
  const struct btf_merger *merger = dedup->merger;
  struct btf_record record = btf_record(merger->inputs.items[class->input].btf, class->id);
  for (uint32_t at = record.first_type; at < record.types_end; at += record.type_step) {
    uint32_t key = dedup->words.items[class->key + at];
    uint32_t target = key & LABEL ? dedup->definitions[key & ~LABEL] : key;
    if (target >= IDENTITY || merger->classes.items[target].may_split)
      return true;
  }
  return false;
}

/* After the first round, flags the classes from which an ambiguous tag can be reached. */
static void find_splitting_classes(struct dedup *dedup) {
  bool has_changed = true;
  for (unsigned sweep = 0; has_changed; sweep++) {
    has_changed = false;
    for (uint32_t i = 1; i < dedup->merger->classes.count; i++) {
      struct btf_class *class = &dedup->merger->classes.items[i];
      if (!class->may_split && (sweep == MAX_ROUNDS || refers_to_splitting(dedup, class)))
        has_changed = class->may_split = true;
    }
  }
}

/* In the last round a definition equals only itself, which is always sound. */
static void split_labels(struct dedup *dedup) {
  struct btf_merger *merger = dedup->merger;
  for (uint32_t id = 1; id <= merger->last_id; id++) {
    const struct btf_class *class = &merger->classes.items[merger->class_of[id]];
    if (!class->tag && class->may_split)
      dedup->keys[id] = UNVISITED;
    else if (is_definition(dedup, class) && dedup->round == MAX_ROUNDS)
      dedup->keys[id] = IDENTITY | id;
    else if (is_definition(dedup, class) && dedup->definitions[class->tag] == AMBIGUOUS)
      dedup->keys[id] = LABEL | (dedup->tag_count + merger->class_of[id]);
    if (class->may_split)
      merger->class_of[id] = 0;
  }
}

static bool refine(struct dedup *dedup) {
  uint32_t surplus = collect_definitions(dedup), previous = 0;
  if (surplus)
    find_splitting_classes(dedup);
  while (surplus != previous && dedup->round < MAX_ROUNDS) {
    dedup->round++;
    split_labels(dedup);
    if (!run_round(dedup))
      return false;
    previous = surplus;
    surplus = collect_definitions(dedup);
  }
  return true;
}

bool btf_deduplicate(struct btf_merger *merger) {
  struct arena *arena = merger->arena;
  size_t count = merger->last_id + (size_t)1;
  struct dedup dedup = {merger, .keys = arena_array(arena, count, sizeof(uint32_t), 0),
                        .tags = arena_array(arena, count, sizeof(uint32_t), 0)};
  merger->class_of = arena_array(arena, count, sizeof(uint32_t), 0);
  if (*arena->error || !VECTOR_PUSH(arena, &merger->classes, (struct btf_class){0}) ||
      !VECTOR_RESERVE(arena, &dedup.stack, 1) || !run_round(&dedup))
    return false;
  dedup.tag_count = 2 * merger->strings.entries.count;
  dedup.definitions = arena_array(arena, dedup.tag_count, sizeof(uint32_t), 0);
  if (!dedup.definitions || !refine(&dedup))
    return false;
  /* A forward declaration becomes the definition, if there is just one. */
  for (uint32_t id = 1; id < count; id++) {
    uint32_t definition = dedup.definitions[dedup.tags[id]];
    if (definition && definition != AMBIGUOUS)
      merger->class_of[id] = definition;
  }
  return VECTOR_RESERVE(arena, &merger->unvisited, merger->classes.count);
}
