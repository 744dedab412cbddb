/* Finding the equal types among those of many objects.
 *
 * Types refer to each other in cycles, but in C each cycle passes through a struct or a union that
 * has a name. So a reference to such a type is compared by a label, which at first is just that
 * name. What remains has no cycles, and one pass of hash-consing sorts it into classes. A forward
 * declaration has the same label as the definition, which matters because each object defines only
 * the structs that it looks into.
 *
 * If every name ends up with one class of definitions, that is the result, as it is when all
 * objects include one vmlinux.h. Otherwise the definitions of such a name get a label for each
 * class, and the pass repeats until no class splits: the partition refinement that minimises an
 * automaton. libbpf instead walks two whole graphs for each pair of candidates. */
#include "format/btf/merge.h"

#define UNVISITED UINT32_MAX
#define AMBIGUOUS UINT32_MAX
#define IS_LABEL 0x80000000U

enum {
  MAX_ROUNDS = 48
};

struct visit {
  uint32_t id, word;
};

struct slot {
  uint32_t hash, id;
};

struct dedup {
  const uint32_t *words, *starts;
  const uint8_t *roles;
  uint32_t count;        /* of types, with void */
  uint32_t *classes;     /* by type: the first that equals it */
  uint32_t *labels;      /* by type; zero unless it is a named struct or union */
  uint32_t *definitions; /* by tag: the class of its definitions, zero, or AMBIGUOUS */
  uint32_t tag_count;
  struct visit *stack;
  struct slot *slots;
  uint32_t mask, class_count;
};

static unsigned kind_of(const struct dedup *dedup, uint32_t id) {
  return dedup->words[dedup->starts[id] + 1] >> 24 & 0x1f;
}

/* A number for "struct NAME" or "union NAME", or zero if the type is neither. */
static uint32_t tag_of(const struct dedup *dedup, uint32_t id) {
  const uint32_t *record = dedup->words + dedup->starts[id];
  unsigned kind = kind_of(dedup, id);
  if (!record[0] || (kind != BTF_STRUCT && kind != BTF_UNION && kind != BTF_FORWARD))
    return 0;
  return 2 * record[0] + (kind == BTF_FORWARD ? record[1] >> 31 : kind == BTF_UNION);
}

/* What a word is compared by. */
__attribute__((always_inline)) static inline uint32_t key_at(const struct dedup *dedup,
                                                             uint32_t at) {
  uint32_t word = dedup->words[at];
  if (dedup->roles[at] != BTF_WORD_TYPE)
    return word;
  return dedup->labels[word] ? dedup->labels[word] : dedup->classes[word];
}

static bool are_equal(const struct dedup *dedup, uint32_t a, uint32_t b) {
  uint32_t left = dedup->starts[a], right = dedup->starts[b], size = dedup->starts[a + 1] - left;
  if (size != dedup->starts[b + 1] - right)
    return false;
  for (uint32_t i = 0; i < size; i++)
    if (key_at(dedup, left + i) != key_at(dedup, right + i))
      return false;
  return true;
}

/* Everything that the type refers to has a label or a class by now. */
static uint32_t find_class(struct dedup *dedup, uint32_t id) {
  if (kind_of(dedup, id) == BTF_VARIABLE) /* two statics that look alike are still two */
    return id;
  uint64_t state = (uintptr_t)dedup; /* unknown to the input, which could otherwise collide */
  for (uint32_t at = dedup->starts[id]; at < dedup->starts[id + 1]; at++) {
    state = (state ^ key_at(dedup, at)) * 0x9e3779b97f4a7c15;
    state ^= state >> 29;
  }
  uint32_t hash = state >> 32;
  for (uint32_t probe = hash;; probe++) {
    struct slot *slot = &dedup->slots[probe & dedup->mask];
    if (!slot->id) {
      *slot = (struct slot){hash, id};
      dedup->class_count++;
      return id;
    }
    if (slot->hash == hash && are_equal(dedup, slot->id, id))
      return slot->id;
  }
}

/* Depth first. A type is its own class while it is on the stack, so that a cycle without a name,
 * which C cannot make, merely stays as it is. */
static void classify(struct dedup *dedup, uint32_t root) {
  struct visit *top = dedup->stack;
  *top++ = (struct visit){root, dedup->starts[root]};
  dedup->classes[root] = root;
  while (top > dedup->stack) {
    uint32_t id = top[-1].id, at = top[-1].word, end = dedup->starts[id + 1];
    while (at < end && (dedup->roles[at] != BTF_WORD_TYPE || key_at(dedup, at) != UNVISITED))
      at++;
    if (at == end) {
      dedup->classes[id] = find_class(dedup, id);
      top--;
      continue;
    }
    uint32_t next = dedup->words[at];
    top[-1].word = at + 1;
    *top++ = (struct visit){next, dedup->starts[next]};
    dedup->classes[next] = next;
  }
}

static void classify_all(struct dedup *dedup) {
  memset(dedup->slots, 0, (dedup->mask + (size_t)1) * sizeof *dedup->slots);
  memset(dedup->classes, 0xff, dedup->count * sizeof *dedup->classes);
  dedup->classes[0] = 0;
  dedup->class_count = 0;
  for (uint32_t id = 1; id < dedup->count; id++)
    if (dedup->classes[id] == UNVISITED)
      classify(dedup, id);
}

static bool is_definition(const struct dedup *dedup, uint32_t id) {
  return dedup->labels[id] && kind_of(dedup, id) != BTF_FORWARD;
}

/* Returns whether any name has definitions that differ. */
static bool collect_definitions(struct dedup *dedup) {
  bool has_ambiguous = false;
  memset(dedup->definitions, 0, dedup->tag_count * sizeof *dedup->definitions);
  for (uint32_t id = 1; id < dedup->count; id++) {
    if (dedup->classes[id] != id || !is_definition(dedup, id))
      continue;
    uint32_t *definition = &dedup->definitions[tag_of(dedup, id)];
    has_ambiguous |= *definition != 0;
    *definition = *definition ? AMBIGUOUS : id;
  }
  return has_ambiguous;
}

/* In the last round each definition is labelled by itself, which is always sound. */
static void split_labels(struct dedup *dedup, bool is_last) {
  for (uint32_t id = 1; id < dedup->count; id++)
    if (is_definition(dedup, id) && (is_last || dedup->definitions[tag_of(dedup, id)] == AMBIGUOUS))
      dedup->labels[id] = IS_LABEL | (dedup->tag_count + (is_last ? id : dedup->classes[id]));
}

static void refine(struct dedup *dedup) {
  for (uint32_t round = 0, previous_count = 0;; round++) {
    classify_all(dedup);
    if (!collect_definitions(dedup) || dedup->class_count == previous_count || round == MAX_ROUNDS)
      return;
    previous_count = dedup->class_count;
    split_labels(dedup, round + 1 == MAX_ROUNDS);
  }
}

bool btf_deduplicate(struct btf_merger *merger) {
  struct arena *arena = merger->arena;
  struct dedup dedup = {merger->words.items,
                        merger->starts.items,
                        merger->roles.items,
                        .count = btf_merge_last_id(merger) + 1,
                        .tag_count = 2 * merger->strings.entries.count,
                        .mask = 15};
  while (dedup.mask < dedup.count + dedup.count / 4)
    dedup.mask = 2 * dedup.mask + 1;
  dedup.classes = merger->representatives = arena_alloc(arena, dedup.count * sizeof(uint32_t));
  dedup.labels = arena_alloc(arena, dedup.count * sizeof(uint32_t));
  dedup.definitions = arena_alloc(arena, dedup.tag_count * sizeof(uint32_t));
  dedup.stack = arena_alloc(arena, dedup.count * sizeof *dedup.stack);
  dedup.slots = arena_alloc(arena, (dedup.mask + (size_t)1) * sizeof *dedup.slots);
  merger->output_ids = arena_array(arena, dedup.count, sizeof(uint32_t), 0);
  if (!VECTOR_RESERVE(arena, &merger->unvisited, dedup.count) || *arena->error)
    return false;
  for (uint32_t id = 0; id < dedup.count; id++) {
    uint32_t tag = tag_of(&dedup, id);
    dedup.labels[id] = tag ? IS_LABEL | tag : 0;
  }
  refine(&dedup);
  /* A forward declaration becomes the definition, if there is just one. */
  for (uint32_t id = 1; id < dedup.count; id++) {
    uint32_t definition = dedup.labels[id] ? dedup.definitions[tag_of(&dedup, id)] : 0;
    if (definition && definition != AMBIGUOUS)
      dedup.classes[id] = definition;
  }
  return true;
}
