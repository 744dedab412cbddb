/* Reading and writing the files of --preset and --dump-json. */
#ifdef GRAFT_HAVE_JANSSON
#include "bpf/json.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#define LARGE_MARK "\x01"
#define WRITTEN_LARGE_MARK "\"\\u0001"

struct json_library json;

static void *allocate_bytes(size_t size) {
  return allocate(size, 1);
}

static void keep_until_exit(void *memory) {
}

void open_json_library(void) {
  void *library = require_library("libjansson.so.4", "reading or writing JSON");
#define BIND(name) *(void **)&json.name = require_function(library, #name);
  STATE_JSON_FUNCTIONS(BIND)
  json.json_set_alloc_funcs(allocate_bytes, keep_until_exit);
}

/* Jansson refuses an integer of 2^63 or more, so those of 19 digits or more become strings. */
static char *quote_long_integers(const char *text) {
  enum {
    LONG_DIGITS = 19
  };
  char *quoted = allocate(strlen(text) + strlen(text) / 8 + 3, 1), *out = quoted;
  for (bool is_in_string = false; *text;) {
    size_t length = is_in_string ? 0 : strspn(text, "0123456789+-.eE");
    bool is_long = length >= LONG_DIGITS && strspn(text, "0123456789") == length;
    if (!length) {
      length = is_in_string && text[0] == '\\' && text[1] ? 2 : 1;
      is_in_string ^= *text == '"';
    }
    out += sprintf(out, is_long ? "\"%.*s\"" : "%.*s", (int)length, text);
    text += length;
  }
  return quoted;
}

json_t *read_json_file(const char *path) {
  json_error_t error;
  json_t *root =
      json.json_loads(quote_long_integers(read_text_file(path)), JSON_REJECT_DUPLICATES, &error);
  if (!root)
    fail("%s:%d: this is not valid JSON: %s", path, error.line, printable(error.text));
  return root;
}

json_t *json_from_unsigned(uint64_t number) {
  if (number <= INT64_MAX)
    return json.json_integer((json_int_t)number);
  return json.json_string(format_text(LARGE_MARK "%" PRIu64, number));
}

void write_json_file(const char *path, const json_t *root) {
  const char *text = json.json_dumps(root, JSON_INDENT(2) | JSON_PRESERVE_ORDER);
  FILE *file = create_file(path);
  for (const char *mark; (mark = strstr(text, " " WRITTEN_LARGE_MARK));) {
    const char *digits = mark + strlen(" " WRITTEN_LARGE_MARK);
    size_t length = strcspn(digits, "\"");
    fwrite(text, 1, (size_t)(mark + 1 - text), file);
    fwrite(digits, 1, length, file);
    text = digits + length + 1;
  }
  fprintf(file, "%s\n", text);
  finish_file(file, path);
}

void json_put(json_t *object, const char *name, json_t *value) {
  json.json_object_set_new_nocheck(object, printable(name), value);
}

struct json_place json_member(struct json_place object, const char *name) {
  return (struct json_place){object.file,
                             format_text("%s%s%s", object.path, *object.path ? "." : "", name),
                             json.json_object_get(object.value, name)};
}

struct json_place json_element(struct json_place array, size_t index) {
  return (struct json_place){array.file, format_text("%s[%zu]", array.path, index),
                             json.json_array_get(array.value, index)};
}

void fail_at(struct json_place place, const char *format, ...) {
  char message[4096];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(message, sizeof message, format, arguments);
  va_end(arguments);
  fail("%s: %s%s%s", place.file, printable(place.path), *place.path ? ": " : "",
       printable(message));
}

void fail_expecting(struct json_place place, const char *expected) {
  enum {
    LONGEST_SHOWN = 60
  };
  if (!place.value)
    fail_at(place, "is missing; expected %s", expected);
  const char *found = json.json_dumps(place.value, JSON_ENCODE_ANY | JSON_COMPACT);
  fail_at(place, "expected %s, but got %.*s%s", expected, LONGEST_SHOWN, found,
          strlen(found) > LONGEST_SHOWN ? "..." : "");
}

void check_keys(struct json_place object, const char *known) {
  if (!json_is_object(object.value))
    fail_expecting(object, format_text("an object with any of the keys %s", known));
  const char *words = format_text(" %s,", known);
  FOR_EACH_MEMBER(member, object.value) {
    const char *key = json.json_object_iter_key(member);
    if (strchr(key, ' ') || !strstr(words, format_text(" %s,", key)))
      fail_at(json_member(object, key), "is unknown; expected one of %s", known);
  }
}

const char *unique_variable_name(const graft_module *module, size_t index) {
  graft_bpf_variable variable = {.size = sizeof variable}, earlier = variable;
  size_t number = 1;
  graft_bpf_get_variable(module, index, &variable);
  for (size_t i = 0; i < index && graft_bpf_get_variable(module, i, &earlier); i++)
    number += strcmp(earlier.name, variable.name) == 0;
  return number > 1 ? format_text("%s#%zu", variable.name, number) : variable.name;
}

graft_bpf_type_info describe_bytes(struct typed_bytes value) {
  graft_bpf_type_info info = {.size = sizeof info};
  if (!graft_bpf_type_get_info(value.type, value.id, &info) || info.value_size != value.size)
    info = (graft_bpf_type_info){.kind = GRAFT_BPF_TYPE_INTEGER};
  bool is_scalar = info.kind < GRAFT_BPF_TYPE_ARRAY;
  bool is_odd_float = info.kind == GRAFT_BPF_TYPE_FLOAT && value.size != sizeof(float) &&
                      value.size != sizeof(double);
  if (is_odd_float || (is_scalar && (!value.size || value.size > sizeof(uint64_t))))
    info.kind = 0;
  return info;
}

bool locate_member(struct typed_bytes whole, const graft_bpf_member *member,
                   struct typed_bytes *part) {
  graft_bpf_type_info info = {.size = sizeof info};
  if (!graft_bpf_type_get_info(whole.type, member->id, &info))
    return false;
  uint64_t offset = member->bit_offset / 8, bits = member->bit_offset % 8 + member->bit_size;
  uint64_t used = member->bit_size ? (bits + 7) / 8 : info.value_size;
  if (offset > whole.size || used > whole.size - offset)
    return false;
  *part = (struct typed_bytes){whole.type, member->id, whole.bytes + offset, info.value_size};
  uint64_t kind = describe_bytes(*part).kind;
  return !member->bit_size ||
         (member->bit_size <= 64 && kind >= GRAFT_BPF_TYPE_INTEGER && kind <= GRAFT_BPF_TYPE_ENUM);
}

#else
typedef int json_needs_jansson;
#endif
