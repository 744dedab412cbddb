/* BPF values as JSON, by their BTF types. docs/bpf-testing.md has the format. */
#ifndef GRAFT_CLI_BPF_JSON_H
#define GRAFT_CLI_BPF_JSON_H

#include "report.h"

#include <graft/bpf_types.h>
#include <jansson.h>

#define STATE_JSON_FUNCTIONS(F)                                                                    \
  F(json_set_alloc_funcs)                                                                          \
  F(json_loads)                                                                                    \
  F(json_dumps)                                                                                    \
  F(json_object)                                                                                   \
  F(json_object_get)                                                                               \
  F(json_object_set_new_nocheck)                                                                   \
  F(json_object_iter)                                                                              \
  F(json_object_iter_next)                                                                         \
  F(json_object_iter_key)                                                                          \
  F(json_object_iter_value)                                                                        \
  F(json_array)                                                                                    \
  F(json_array_size)                                                                               \
  F(json_array_get)                                                                                \
  F(json_array_append_new)                                                                         \
  F(json_string)                                                                                   \
  F(json_string_value)                                                                             \
  F(json_integer)                                                                                  \
  F(json_integer_value)                                                                            \
  F(json_real)                                                                                     \
  F(json_number_value)                                                                             \
  F(json_true)                                                                                     \
  F(json_false)

extern struct json_library {
  STATE_JSON_FUNCTIONS(DECLARE_OPTIONAL_FUNCTION)
} json;

#define FOR_EACH_MEMBER(member, object)                                                            \
  for (void *member = json.json_object_iter(object); member;                                       \
       member = json.json_object_iter_next(object, member))

enum {
  STATE_VERSION = 1
};

/* ---- json.c ---- */

void open_json_library(void);
json_t *read_json_file(const char *path);
void write_json_file(const char *path, const json_t *root);

/* Jansson's integers are signed, so a larger one is a marked string until it is written. */
json_t *json_from_unsigned(uint64_t number);

/* Escapes the name, which comes from an input. */
void json_put(json_t *object, const char *name, json_t *value);

/* A value in a file, with the keys that lead to it, such as "maps.ports[0].key". */
struct json_place {
  const char *file, *path;
  json_t *value; /* NULL if there is none */
};

struct json_place json_member(struct json_place object, const char *name);
struct json_place json_element(struct json_place array, size_t index);

PRINTF_LIKE(2) _Noreturn void fail_at(struct json_place place, const char *format, ...);
_Noreturn void fail_expecting(struct json_place place, const char *expected);

/* Fails unless it is an object, each of whose keys is a word of `known`, which has ", " between. */
void check_keys(struct json_place object, const char *known);

/* Statics of different objects may share a name. The later ones are "name#2" and so on. */
const char *unique_variable_name(const graft_module *module, size_t index);

/* ---- from_json.c and to_json.c ---- */

/* Bytes and their type, which may be unknown. */
struct typed_bytes {
  const graft_bpf_type *type;
  uint64_t id;
  uint8_t *bytes;
  size_t size;
};

enum {
  MAX_TYPE_NESTING = 64
};

/* If the type is unknown or has another size, up to 8 bytes are an unsigned integer and more have
 * the kind zero. */
graft_bpf_type_info describe_bytes(struct typed_bytes value);

/* Finds a member's bytes in those of its struct; false if they are not all inside. */
bool locate_member(struct typed_bytes whole, const graft_bpf_member *member,
                   struct typed_bytes *part);

/* What the JSON leaves out keeps its value. */
void from_json(struct json_place place, struct typed_bytes value);
uint64_t unsigned_from_json(struct json_place place, size_t size);

json_t *to_json(struct typed_bytes value);

#endif
