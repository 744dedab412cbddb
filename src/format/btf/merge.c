/* Copying BTF types into one array, and writing the wanted ones out. dedup.c finds the equal ones.
 */
#include "format/btf/merge.h"

#include "base/error.h"
#include "format/size_budget.h"

enum {
  HEADER_WORDS = 6,
  COMMON_WORDS = 3,          /* a record starts with a name, its kind, and a size or a type */
  MAX_TYPES = (1 << 20) - 1, /* the kernel's limit */
};

/* The words of a record after its name and kind: `n` is a number, `s` a string and `t` a type. */
static const struct {
  char fixed[5], each_member[4];
} layouts[BTF_KIND_COUNT] = {
    [BTF_VOID] = {"n", ""},       [BTF_INT] = {"nn", ""},        [BTF_POINTER] = {"t", ""},
    [BTF_ARRAY] = {"nttn", ""},   [BTF_STRUCT] = {"n", "stn"},   [BTF_UNION] = {"n", "stn"},
    [BTF_ENUM] = {"n", "sn"},     [BTF_FORWARD] = {"n", ""},     [BTF_TYPEDEF] = {"t", ""},
    [BTF_VOLATILE] = {"t", ""},   [BTF_CONST] = {"t", ""},       [BTF_RESTRICT] = {"t", ""},
    [BTF_FUNCTION] = {"t", ""},   [BTF_PROTOTYPE] = {"t", "st"}, [BTF_VARIABLE] = {"tn", ""},
    [BTF_SECTION] = {"n", "tnn"}, [BTF_FLOAT] = {"n", ""},       [BTF_DECLARATION_TAG] = {"tn", ""},
    [BTF_TYPE_TAG] = {"t", ""},   [BTF_ENUM64] = {"n", "snn"},
};

static bool reserve(struct btf_merger *merger, size_t words, size_t types) {
  return VECTOR_RESERVE(merger->arena, &merger->words, words) &&
         VECTOR_RESERVE(merger->arena, &merger->roles, words) &&
         VECTOR_RESERVE(merger->arena, &merger->starts, types);
}

/* Ends the record of a type whose words are in place, up to `end`. */
static void end_type(struct btf_merger *merger, uint32_t end) {
  uint32_t at = merger->words.count;
  uint8_t *roles = merger->roles.items;
  unsigned kind = merger->words.items[at + 1] >> 24 & 0x1f;
  const char *layout = layouts[kind].fixed;
  roles[at++] = BTF_WORD_STRING;
  roles[at++] = BTF_WORD_NUMBER;
  for (; at < end; at++, layout++) {
    if (!*layout)
      layout = layouts[kind].each_member;
    roles[at] = (*layout == 's') * BTF_WORD_STRING + (*layout == 't') * BTF_WORD_TYPE;
  }
  merger->words.count = merger->roles.count = end;
  merger->starts.items[merger->starts.count++] = end;
}

uint32_t btf_merge_add_type(struct btf_merger *merger, const char *name, const uint32_t *record,
                            size_t word_count) {
  uint32_t string = names_enter(&merger->strings, merger->arena, name_of(name));
  if (string == GRAFT_NONE || !reserve(merger, word_count, 1))
    return 0;
  uint32_t *words = merger->words.items + merger->words.count;
  memcpy(words, record, word_count * sizeof *words);
  words[0] = string;
  end_type(merger, merger->words.count + word_count);
  return btf_merge_last_id(merger);
}

bool btf_merge_start(struct btf_merger *merger, struct arena *arena, size_t type_bytes) {
  static const uint32_t void_type[COMMON_WORDS];
  *merger = (struct btf_merger){.arena = arena};
  if (!reserve(merger, type_bytes / 4 + type_bytes / 32 + 256, 1) ||
      !VECTOR_PUSH(arena, &merger->starts, 0) || !VECTOR_PUSH(arena, &merger->output_strings, '\0'))
    return false;
  btf_merge_add_type(merger, "", void_type, COMMON_WORDS); /* so type 0 and string 0 are BTF's */
  return !*arena->error;
}

/* Turns offsets of strings and the input's own ids into the merger's, from word `at` on. */
static bool translate(struct btf_merger *merger, const struct btf *btf, uint32_t at,
                      uint32_t base) {
  uint32_t *words = merger->words.items, *known = merger->string_of_offset.items;
  const uint8_t *roles = merger->roles.items;
  uint64_t budget = name_budget(btf->types.size + btf->strings.size);
  for (uint32_t end = merger->words.count; at < end; at++) {
    uint32_t word = words[at];
    if (roles[at] == BTF_WORD_NUMBER || !word)
      continue;
    if (roles[at] == BTF_WORD_TYPE) {
      if (word > btf->offsets.count)
        return false;
      words[at] = base + word;
      continue;
    }
    if (word >= btf->strings.size)
      return false;
    if (!known[word]) {
      struct name name = name_of((const char *)btf->strings.data + word);
      known[word] = names_enter(&merger->strings, merger->arena, name);
      if (known[word] == GRAFT_NONE || !spend(&budget, name.length))
        return false;
    }
    words[at] = known[word];
  }
  return true;
}

bool btf_merge_add(struct btf_merger *merger, const struct btf *btf) {
  uint32_t first = merger->words.count, base = btf_merge_last_id(merger);
  uint32_t count = btf->offsets.count;
  if (!count)
    return true;
  if (!reserve(merger, btf->types.size / 4, count) ||
      !VECTOR_RESERVE(merger->arena, &merger->string_of_offset, btf->strings.size))
    return false;
  memset(merger->string_of_offset.items, 0, btf->strings.size * sizeof(uint32_t));
  memcpy(merger->words.items + first, btf->types.data, btf->types.size);
  for (uint32_t i = 1; i <= count; i++)
    end_type(merger, first + (i < count ? btf->offsets.items[i] : btf->types.size) / 4);
  return translate(merger, btf, first, base);
}

/* ---- Choosing the output's types ---- */

void btf_merge_mark(struct btf_merger *merger, uint32_t id) {
  id = merger->representatives[id];
  if (id && !merger->output_ids[id]) {
    merger->output_ids[id] = true;
    merger->unvisited.items[merger->unvisited.count++] = id;
  }
}

void btf_merge_mark_named(struct btf_merger *merger) {
  for (uint32_t id = 1; id <= btf_merge_last_id(merger); id++) {
    if (merger->representatives[id] != id)
      continue;
    enum btf_kind kind = btf_merged_kind(merger, id);
    if ((kind >= BTF_STRUCT && kind <= BTF_ENUM) || kind == BTF_TYPEDEF || kind == BTF_ENUM64)
      btf_merge_mark(merger, id);
  }
}

void btf_merge_number(struct btf_merger *merger) {
  while (merger->unvisited.count) {
    uint32_t id = merger->unvisited.items[--merger->unvisited.count];
    for (uint32_t at = merger->starts.items[id]; at < merger->starts.items[id + 1]; at++)
      if (merger->roles.items[at] == BTF_WORD_TYPE)
        btf_merge_mark(merger, merger->words.items[at]);
  }
  uint32_t count = 0;
  for (uint32_t id = 1; id <= btf_merge_last_id(merger); id++) {
    if (merger->representatives[id] != id)
      continue;
    bool is_tag = btf_merged_kind(merger, id) == BTF_DECLARATION_TAG;
    if (merger->output_ids[id] ||
        (is_tag && btf_output_id(merger, merger->words.items[merger->starts.items[id] + 2])))
      merger->output_ids[id] = ++count;
  }
}

/* ---- Writing ---- */

static uint32_t write_string(struct btf_merger *merger, uint32_t index) {
  if (index == 0 || index == GRAFT_NONE)
    return 0;
  while (merger->string_offsets.count <= index)
    if (!VECTOR_PUSH(merger->arena, &merger->string_offsets, 0))
      return 0;
  uint32_t *offset = &merger->string_offsets.items[index];
  struct name name = merger->strings.entries.items[index].name;
  if (!*offset && VECTOR_RESERVE(merger->arena, &merger->output_strings, name.length + 1)) {
    *offset = merger->output_strings.count;
    memcpy(merger->output_strings.items + *offset, name.text, name.length + 1);
    merger->output_strings.count += name.length + 1;
  }
  return *offset;
}

uint32_t btf_output_string(struct btf_merger *merger, const char *text) {
  return write_string(merger, names_enter(&merger->strings, merger->arena, name_of(text)));
}

/* Moves the marked records to the front of `words`, in their final form, and returns their size. */
static uint32_t compact_types(struct btf_merger *merger) {
  uint32_t *words = merger->words.items, count = 0;
  for (uint32_t id = 1; id <= btf_merge_last_id(merger); id++) {
    if (merger->output_ids[id] > MAX_TYPES)
      return error_set(merger->arena->error, GRAFT_ERROR_UNSUPPORTED,
                       "the link has more than %d BTF types, which is the kernel's limit",
                       MAX_TYPES);
    uint32_t end = merger->output_ids[id] ? merger->starts.items[id + 1] : 0;
    for (uint32_t at = merger->starts.items[id]; at < end; at++) {
      uint32_t word = words[at];
      if (merger->roles.items[at] == BTF_WORD_STRING)
        word = write_string(merger, word);
      else if (merger->roles.items[at] == BTF_WORD_TYPE)
        word = btf_output_id(merger, word);
      words[count++] = word;
    }
  }
  return count * sizeof *words;
}

bool btf_merge_write(struct btf_merger *merger, struct bytes *section) {
  uint32_t types = compact_types(merger), strings = merger->output_strings.count;
  const uint32_t header[HEADER_WORDS] = {
      BTF_MAGIC_AND_VERSION, sizeof header, 0, types, types, strings};
  size_t size = sizeof header + types + strings;
  uint8_t *bytes = *merger->arena->error ? NULL : arena_alloc(merger->arena, size);
  if (!bytes)
    return false;
  memcpy(bytes, header, sizeof header);
  memcpy(bytes + sizeof header, merger->words.items, types);
  memcpy(bytes + sizeof header + types, merger->output_strings.items, strings);
  *section = (struct bytes){bytes, size};
  return true;
}
