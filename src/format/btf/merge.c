/* Collecting BTF types, and writing the wanted ones out. dedup.c finds the equal ones. */
#include "format/btf/merge.h"

#include "base/error.h"

enum {
  HEADER_WORDS = 6,
  MAX_TYPES = (1 << 20) - 1, /* the kernel's limit */
  MAX_INPUT_TYPES = 1 << 28, /* dedup.c keeps flags in the bits above an id */
};

const struct btf_layout btf_layouts[BTF_KIND_COUNT] = {
    [BTF_POINTER] = {0, 2, 1, 1},   [BTF_ARRAY] = {0, 3, 1, 2},
    [BTF_STRUCT] = {3, 4, 3, 0},    [BTF_UNION] = {3, 4, 3, 0},
    [BTF_ENUM] = {2, 0, 0, 0},      [BTF_TYPEDEF] = {0, 2, 1, 1},
    [BTF_VOLATILE] = {0, 2, 1, 1},  [BTF_CONST] = {0, 2, 1, 1},
    [BTF_RESTRICT] = {0, 2, 1, 1},  [BTF_FUNCTION] = {0, 2, 1, 1},
    [BTF_PROTOTYPE] = {2, 2, 2, 0}, [BTF_VARIABLE] = {0, 2, 1, 1},
    [BTF_SECTION] = {0, 3, 3, 0},   [BTF_DECLARATION_TAG] = {0, 2, 1, 1},
    [BTF_TYPE_TAG] = {0, 2, 1, 1},  [BTF_ENUM64] = {3, 0, 0, 0},
};

bool btf_merge_start(struct btf_merger *merger, struct arena *arena) {
  *merger = (struct btf_merger){.arena = arena};
  return names_enter(&merger->strings, arena, name_of("")) != GRAFT_NONE &&
         VECTOR_PUSH(arena, &merger->added_strings, '\0') &&
         VECTOR_PUSH(arena, &merger->output_strings, '\0');
}

bool btf_merge_add(struct btf_merger *merger, const struct btf *btf) {
  struct btf_input input = {btf, merger->last_id, merger->last_id};
  if (btf->offsets.count > MAX_INPUT_TYPES - merger->last_id)
    return error_set(merger->arena->error, GRAFT_ERROR_UNSUPPORTED,
                     "the inputs have more than %d BTF types, which is graft's limit",
                     MAX_INPUT_TYPES);
  merger->last_id += btf->offsets.count;
  return VECTOR_PUSH(merger->arena, &merger->inputs, input);
}

uint32_t btf_merge_add_type(struct btf_merger *merger, const char *name, const uint32_t *record,
                            size_t word_count) {
  struct arena *arena = merger->arena;
  struct btf *added = &merger->added;
  size_t name_size = strlen(name) + 1;
  if (!added->offsets.count &&
      !VECTOR_PUSH(arena, &merger->inputs, (struct btf_input){added, merger->last_id, 0}))
    return 0;
  if (!VECTOR_RESERVE(arena, &merger->added_words, word_count) ||
      !VECTOR_RESERVE(arena, &merger->added_strings, name_size) ||
      !VECTOR_PUSH(arena, &added->offsets, added->types.size))
    return 0;
  uint32_t *words = merger->added_words.items + merger->added_words.count;
  memcpy(words, record, word_count * sizeof *words);
  words[0] = merger->added_strings.count;
  memcpy(merger->added_strings.items + words[0], name, name_size);
  merger->added_words.count += word_count;
  merger->added_strings.count += name_size;
  added->types = (struct bytes){(const uint8_t *)merger->added_words.items,
                                merger->added_words.count * sizeof *words};
  added->strings =
      (struct bytes){(const uint8_t *)merger->added_strings.items, merger->added_strings.count};
  return ++merger->last_id;
}

/* ---- Choosing the output's types ---- */

static struct btf_record record_of(const struct btf_merger *merger, const struct btf_class *class) {
  return btf_record(merger->inputs.items[class->input].btf, class->id);
}

/* The merged id that a word of the class's record holds. */
static uint32_t reference_at(const struct btf_merger *merger, const struct btf_class *class,
                             struct btf_record record, uint32_t index) {
  uint32_t id = btf_word(record, index);
  return id ? merger->inputs.items[class->input].reference_base + id : 0;
}

void btf_merge_mark(struct btf_merger *merger, uint32_t id) {
  uint32_t class = merger->class_of[id];
  if (class && !merger->classes.items[class].output_id) {
    merger->classes.items[class].output_id = true;
    merger->unvisited.items[merger->unvisited.count++] = class;
  }
}

/* The merged id of the type that stands for the class, or zero if the class has been split or was a
 * forward declaration that now has its definition. */
static uint32_t representative(const struct btf_merger *merger, uint32_t index) {
  const struct btf_class *class = &merger->classes.items[index];
  uint32_t id = merger->inputs.items[class->input].base + class->id;
  return merger->class_of[id] == index ? id : 0;
}

void btf_merge_number(struct btf_merger *merger, bool keeps_named) {
  for (uint32_t i = 1; keeps_named && i < merger->classes.count; i++) {
    uint32_t kind = record_of(merger, &merger->classes.items[i]).kind;
    if ((kind >= BTF_STRUCT && kind <= BTF_ENUM) || kind == BTF_TYPEDEF || kind == BTF_ENUM64)
      btf_merge_mark(merger, representative(merger, i));
  }
  while (merger->unvisited.count) {
    const struct btf_class *class =
        &merger->classes.items[merger->unvisited.items[--merger->unvisited.count]];
    struct btf_record record = record_of(merger, class);
    for (uint32_t at = record.first_type; at < record.types_end; at += record.type_step)
      btf_merge_mark(merger, reference_at(merger, class, record, at));
  }
  uint32_t count = 0;
  for (uint32_t i = 1; i < merger->classes.count; i++) {
    struct btf_class *class = &merger->classes.items[i];
    struct btf_record record = record_of(merger, class);
    bool is_wanted_tag = record.kind == BTF_DECLARATION_TAG && representative(merger, i) &&
                         btf_output_id(merger, reference_at(merger, class, record, 2));
    if (class->output_id || is_wanted_tag)
      class->output_id = ++count;
  }
}

/* ---- Writing ---- */

uint32_t btf_output_string(struct btf_merger *merger, const char *text) {
  struct name name = name_of(text);
  uint32_t index = names_enter(&merger->strings, merger->arena, name);
  if (index == 0 || index == GRAFT_NONE)
    return 0;
  while (merger->string_offsets.count <= index)
    if (!VECTOR_PUSH(merger->arena, &merger->string_offsets, 0))
      return 0;
  uint32_t *offset = &merger->string_offsets.items[index];
  if (!*offset && VECTOR_RESERVE(merger->arena, &merger->output_strings, name.length + 1)) {
    *offset = merger->output_strings.count;
    memcpy(merger->output_strings.items + *offset, text, name.length + 1);
    merger->output_strings.count += name.length + 1;
  }
  return *offset;
}

static void write_type(struct btf_merger *merger, const struct btf_class *class,
                       struct btf_record record, uint32_t *words) {
  const struct btf *btf = merger->inputs.items[class->input].btf;
  memcpy(words, record.bytes, record.size * sizeof *words);
  words[0] = btf_output_string(merger, btf_string(btf, words[0]));
  for (uint32_t at = BTF_FIRST_MEMBER_WORD; at < record.names_end; at += record.name_step)
    words[at] = btf_output_string(merger, btf_string(btf, words[at]));
  for (uint32_t at = record.first_type; at < record.types_end; at += record.type_step)
    words[at] = btf_output_id(merger, reference_at(merger, class, record, at));
}

bool btf_merge_write(struct btf_merger *merger, struct bytes *section) {
  VECTOR(uint32_t) words = {0};
  if (!VECTOR_RESERVE(merger->arena, &words, HEADER_WORDS))
    return false;
  words.count = HEADER_WORDS;
  VECTOR_FOR_EACH (class, &merger->classes) {
    if (!class->output_id)
      continue;
    if (class->output_id > MAX_TYPES)
      return error_set(merger->arena->error, GRAFT_ERROR_UNSUPPORTED,
                       "the link has more than %d BTF types, which is the kernel's limit",
                       MAX_TYPES);
    struct btf_record record = record_of(merger, class);
    if (!VECTOR_RESERVE(merger->arena, &words, record.size))
      return false;
    write_type(merger, class, record, words.items + words.count);
    words.count += record.size;
  }
  uint32_t types = (words.count - HEADER_WORDS) * 4, strings = merger->output_strings.count;
  const uint32_t header[HEADER_WORDS] = {
      BTF_MAGIC_AND_VERSION, sizeof header, 0, types, types, strings};
  if (*merger->arena->error || !VECTOR_RESERVE(merger->arena, &words, strings / 4 + 1))
    return false;
  memcpy(words.items, header, sizeof header);
  memcpy(words.items + words.count, merger->output_strings.items, strings);
  *section = (struct bytes){(const uint8_t *)words.items, sizeof header + types + strings};
  return true;
}
