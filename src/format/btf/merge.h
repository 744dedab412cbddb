/* Making one BTF section out of several, with each type and string in it once.
 *
 * Add the inputs and then any further types, deduplicate, mark what is wanted, and write. Until
 * then a type has a merged id, which is its id in its input plus that input's base. Types are read
 * where they lie in the inputs, and only the output is a copy. A call that fails sets the arena's
 * error.
 */
#ifndef GRAFT_FORMAT_BTF_MERGE_H
#define GRAFT_FORMAT_BTF_MERGE_H

#include "format/btf/btf.h"
#include "graph/names.h"

struct btf_input {
  const struct btf *btf;
  uint32_t base;
  uint32_t reference_base; /* what the ids in its records add to become merged ids */
};

/* A set of equal types, and one of them that stands for all. */
struct btf_class {
  uint32_t input, id; /* within that input */
  uint32_t output_id; /* zero if it is not marked */
  uint32_t key;       /* for dedup.c, as are the rest */
  uint32_t tag;
  uint32_t successor; /* the class that was found after this one, the last time */
  uint8_t round;
  bool may_split;
};

struct btf_merger {
  struct arena *arena;
  VECTOR(struct btf_input) inputs;
  uint32_t last_id;
  struct name_table strings;

  /* The types that btf_merge_add_type made, as a last input whose records hold merged ids. */
  struct btf added;
  VECTOR(uint32_t) added_words;
  VECTOR(char) added_strings;

  uint32_t damaged_input;
  VECTOR(struct btf_class) classes; /* the first is void's */
  uint32_t *class_of;               /* by merged id */
  VECTOR(uint32_t) unvisited;       /* marked classes whose references are not marked yet */
  VECTOR(uint32_t) string_offsets;  /* by string; zero until it is written */
  VECTOR(char) output_strings;
};

bool btf_merge_start(struct btf_merger *merger, struct arena *arena);

/* Adds an indexed input, which may be empty. Its base is the last_id before the call. */
bool btf_merge_add(struct btf_merger *merger, const struct btf *btf);

/* Adds one type, whose record is in BTF's layout with merged ids, and returns its id or zero. Only
 * the type itself may have a name, which replaces the record's first word. */
uint32_t btf_merge_add_type(struct btf_merger *merger, const char *name, const uint32_t *record,
                            size_t word_count);

static inline uint32_t btf_info(enum btf_kind kind, uint32_t count) {
  return (uint32_t)kind << 24 | count;
}

/* Sorts the types into classes. If it fails with no error, damaged_input says which input has a
 * reference to a type or a string that does not exist. */
bool btf_deduplicate(struct btf_merger *merger);

/* Puts a type in the output, with all that it refers to and their declaration tags. */
void btf_merge_mark(struct btf_merger *merger, uint32_t id);
/* Ends the marking, and numbers the output's types. `keeps_named` first marks each struct, union,
 * enum and typedef. */
void btf_merge_number(struct btf_merger *merger, bool keeps_named);

static inline uint32_t btf_output_id(const struct btf_merger *merger, uint32_t id) {
  return merger->classes.items[merger->class_of[id]].output_id;
}

/* Puts a string in the output, and returns its offset there. */
uint32_t btf_output_string(struct btf_merger *merger, const char *text);

bool btf_merge_write(struct btf_merger *merger, struct bytes *section);

/* ---- Shared by merge.c and dedup.c ---- */

/* A type as 32-bit words. The first is a name, and so is every `name_step`th from the fourth on.
 * Every `type_step`th in [first_type, types_end) is a type's id. */
struct btf_record {
  const uint8_t *bytes;
  uint32_t size, kind;
  uint32_t name_step, names_end;
  uint32_t first_type, type_step, types_end;
};

enum {
  BTF_FIRST_MEMBER_WORD = 3
};

extern const struct btf_layout {
  uint8_t name_step, first_type, type_step, type_count; /* a count of zero is "to the end" */
} btf_layouts[BTF_KIND_COUNT];

static inline struct btf_record btf_record(const struct btf *btf, uint32_t id) {
  uint32_t start = btf->offsets.items[id - 1];
  uint32_t size =
      ((id < btf->offsets.count ? btf->offsets.items[id] : btf->types.size) - start) / 4;
  const uint8_t *bytes = btf->types.data + start;
  uint32_t kind = bytes[7] & 0x1f;
  struct btf_layout layout = btf_layouts[kind];
  uint32_t types_end = layout.type_count ? layout.first_type + layout.type_count : size;
  return (struct btf_record){bytes,
                             size,
                             kind,
                             layout.name_step,
                             layout.name_step ? size : 0,
                             layout.first_type,
                             layout.type_step,
                             layout.type_step ? types_end : 0};
}

static inline uint32_t btf_word(struct btf_record record, size_t index) {
  return load32(record.bytes + 4 * index);
}

#endif
