/* CO-RE, "compile once, run everywhere": finding in a target's types what a program named in its
 * own. The results are meant to be libbpf's, which a test checks in a kernel. */
#ifndef GRAFT_FORMAT_BTF_CORE_H
#define GRAFT_FORMAT_BTF_CORE_H

#include "format/btf/btf.h"
#include "graph/names.h"

enum core_kind {
  CORE_FIELD_OFFSET,
  CORE_FIELD_SIZE,
  CORE_FIELD_EXISTS,
  CORE_FIELD_SIGNED,
  CORE_FIELD_LEFT_SHIFT,
  CORE_FIELD_RIGHT_SHIFT,
  CORE_LOCAL_ID,
  CORE_TARGET_ID,
  CORE_TYPE_EXISTS,
  CORE_TYPE_SIZE,
  CORE_ENUMERATOR_EXISTS,
  CORE_ENUMERATOR_VALUE,
  CORE_TYPE_MATCHES,
  CORE_KIND_COUNT,
};

struct core_target {
  struct btf btf;
  struct name_table names; /* an entry's `symbol` is the last type of that name */
  uint32_t *previous;      /* by id: the type of the same name before it, or GRAFT_NONE */
  uint64_t budget;         /* the steps that are left */
};

/* target->btf must be indexed. False with the arena's error. */
bool core_index_target(struct core_target *target, struct arena *arena);

struct core_relocation {
  const struct btf *btf;
  uint32_t type;
  const char *access; /* indices such as "0:2:1" */
  uint32_t kind;      /* a core_kind */
};

struct core_result {
  uint64_t value;
  bool is_missing; /* the target lacks it, so its instruction must not run */
  /* For the offset of a field that is no bit-field and has another size in the target. */
  uint32_t new_size;
  bool can_resize; /* a load of the new size gives the same number */
};

/* Returns NULL, or why the relocation cannot be resolved. */
const char *core_resolve(struct core_target *target, const struct core_relocation *relocation,
                         struct core_result *result);

/* ---- core_match.c ---- */

/* The name without any ___flavour, by which a program tells versions of one type apart. */
struct name core_essential_name(const char *name);
bool core_names_match(const char *a, const char *b);

enum core_strictness {
  CORE_AS_FIELDS,  /* a field of one type may be read as one of the other */
  CORE_COMPATIBLE, /* the same kinds, for bpf_core_type_exists */
  CORE_MATCHING,   /* the same names, sizes and members too, for bpf_core_type_matches */
};

bool core_types_agree(struct core_target *target, uint32_t target_id, const struct btf *local,
                      uint32_t local_id, enum core_strictness strictness);

/* The index of the enum's enumerator of that name, or its count. */
uint32_t core_find_enumerator(struct core_target *target, struct btf_type type, const char *name);

static inline bool core_take_step(struct core_target *target) {
  return target->budget && --target->budget;
}

#endif
