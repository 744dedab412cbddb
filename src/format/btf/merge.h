/* Making one BTF section out of several, with each type and string in it once.
 *
 * Add the inputs and any further types, deduplicate, mark what is wanted, and write. Until then a
 * type has a merged id, which is its id in its input plus that input's base. A call that fails sets
 * the arena's error. */
#ifndef GRAFT_FORMAT_BTF_MERGE_H
#define GRAFT_FORMAT_BTF_MERGE_H

#include "format/btf/btf.h"
#include "graph/names.h"

/* What one 32-bit word of a type's record holds. */
enum btf_word_role {
  BTF_WORD_NUMBER,
  BTF_WORD_STRING, /* an index in `strings` */
  BTF_WORD_TYPE,   /* a merged id */
};

struct btf_merger {
  struct arena *arena;
  struct name_table strings;
  VECTOR(uint32_t) words;  /* the records of all types */
  VECTOR(uint8_t) roles;   /* a btf_word_role for each word */
  VECTOR(uint32_t) starts; /* of each type's record, by merged id, and then the end of the last */
  VECTOR(uint32_t) string_of_offset; /* scratch for the input that is being added */

  uint32_t *representatives; /* by merged id: the one among equal types that stands for all */
  uint32_t *output_ids;      /* by representative; zero if it is not marked */
  VECTOR(uint32_t) unvisited;
  VECTOR(uint32_t) string_offsets; /* by string; zero until it is written */
  VECTOR(char) output_strings;
};

/* `type_bytes` is the size of all types to come, or a guess. */
bool btf_merge_start(struct btf_merger *merger, struct arena *arena, size_t type_bytes);

/* The base for the next input. */
static inline uint32_t btf_merge_last_id(const struct btf_merger *merger) {
  return merger->starts.count - 2;
}

/* Adds all types of an indexed input. False with no error if one is damaged. */
bool btf_merge_add(struct btf_merger *merger, const struct btf *btf);

/* Adds one type, whose record is in BTF's layout with merged ids, and returns its id or zero. Only
 * the type itself may have a name, which replaces the record's first word. */
uint32_t btf_merge_add_type(struct btf_merger *merger, const char *name, const uint32_t *record,
                            size_t word_count);

static inline uint32_t btf_info(enum btf_kind kind, uint32_t count) {
  return (uint32_t)kind << 24 | count;
}

static inline enum btf_kind btf_merged_kind(const struct btf_merger *merger, uint32_t id) {
  return merger->words.items[merger->starts.items[id] + 1] >> 24 & 0x1f;
}

/* Finds the representatives. No type can be added afterwards. */
bool btf_deduplicate(struct btf_merger *merger);

/* Puts a type in the output, with all that it refers to and their declaration tags. */
void btf_merge_mark(struct btf_merger *merger, uint32_t id);
/* Marks each struct, union, enum and typedef, used or not. */
void btf_merge_mark_named(struct btf_merger *merger);
/* Ends the marking, and numbers the output's types. */
void btf_merge_number(struct btf_merger *merger);

static inline uint32_t btf_output_id(const struct btf_merger *merger, uint32_t id) {
  return merger->output_ids[merger->representatives[id]];
}

/* Puts a string in the output, and returns its offset there. */
uint32_t btf_output_string(struct btf_merger *merger, const char *text);

bool btf_merge_write(struct btf_merger *merger, struct bytes *section);

#endif
