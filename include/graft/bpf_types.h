/* BTF types: the ones that CO-RE relocations are resolved against, and the layout of a module's
 * keys, values and variables, for a host that converts them to and from its own data. */
#ifndef GRAFT_BPF_TYPES_H
#define GRAFT_BPF_TYPES_H

#include <graft/bpf.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- CO-RE ---- */

/* Resolves the link's CO-RE relocations against these types, as libbpf does against a kernel's.
 * `bytes` is raw BTF, such as /sys/kernel/btf/vmlinux, or an ELF file with a .BTF section; it must
 * last until the link ends. `name` is for messages. An access to a field that the target lacks
 * traps if it is reached. Without this call, each object keeps the layout that it was compiled
 * with.
 *
 * Call it at most once. A native link ignores it, and so does a relocatable one, which leaves the
 * relocations to libbpf. Returns false as graft_link_add does. */
GRAFT_API bool graft_bpf_set_target_btf(graft_link *link, const char *name, const void *bytes,
                                        size_t size);

/* The types that graft_bpf_set_target_btf gave the module's link, for graft_bpf_type_find; or NULL.
 * Memory and contexts that a program reads through CO-RE must have their layout. */
GRAFT_API const graft_bpf_type *graft_bpf_target_types(const graft_module *module);

/* ---- Describing types ----
 *
 * A type is named by a graft_bpf_type and an id. Id zero is that type itself, and the calls give
 * the ids of others in the same object. Typedefs and qualifiers are seen through. `type` may be
 * NULL. Any thread. */

typedef enum graft_bpf_type_kind {
  GRAFT_BPF_TYPE_INTEGER = 1,
  GRAFT_BPF_TYPE_BOOLEAN = 2,
  GRAFT_BPF_TYPE_CHARACTER = 3, /* an integer that is a plain char */
  GRAFT_BPF_TYPE_ENUM = 4,
  GRAFT_BPF_TYPE_FLOAT = 5,
  GRAFT_BPF_TYPE_POINTER = 6,
  GRAFT_BPF_TYPE_ARRAY = 7,
  GRAFT_BPF_TYPE_STRUCT = 8,
  GRAFT_BPF_TYPE_UNION = 9,
} graft_bpf_type_kind;

typedef struct graft_bpf_type_info {
  size_t size;
  uint64_t kind;    /* a graft_bpf_type_kind */
  const char *name; /* such as "int", or a struct's tag; "" if it has none */
  size_t value_size;
  uint64_t is_signed;
  size_t count;        /* of members, enumerators or elements */
  uint64_t element_id; /* of an array's elements, or what a pointer points at; zero for void */
} graft_bpf_type_info;

/* False if the type is unknown, as without -g, or has no values, as void has. Set info->size first.
 * BTF comes from the input, so it may nest without end, or put a member outside its struct. */
GRAFT_API bool graft_bpf_type_get_info(const graft_bpf_type *type, uint64_t id,
                                       graft_bpf_type_info *info);

typedef struct graft_bpf_member {
  size_t size;
  const char *name; /* "" for an anonymous struct or union, and for padding */
  uint64_t id;      /* of a member's type */
  uint64_t bit_offset;
  uint64_t bit_size; /* of a bit-field; otherwise zero */
  uint64_t value;    /* of an enumerator, sign-extended if its enum is signed */
} graft_bpf_member;

/* Describes the members of a struct or a union, or the enumerators of an enum, from index zero
 * until it returns false. Set member->size first. */
GRAFT_API bool graft_bpf_type_get_member(const graft_bpf_type *type, uint64_t id, size_t index,
                                         graft_bpf_member *member);

/* Writes the type as C spells it, such as "struct flow" or "__u8[6]", and returns the length as
 * snprintf does. Names are the input's bytes, so escape them before printing. */
GRAFT_API size_t graft_bpf_type_spell(const graft_bpf_type *type, uint64_t id, char *text,
                                      size_t room);

/* The id of the type that C calls `name`, such as "struct event" or "__u32", in the object that
 * `type` comes from; zero if there is none. */
GRAFT_API uint64_t graft_bpf_type_find(const graft_bpf_type *type, const char *name);

#ifdef __cplusplus
}
#endif

#endif
