/* A typed value as JSON, in a form that from_json turns back into the same bytes. */
#ifdef GRAFT_HAVE_JANSSON
#include "bpf/json.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
  MOST_MEMBERS_PER_BYTE = 64 /* unions of unions could take exponential time */
};

/* An array or an object whose parts are still to be added. */
struct task {
  struct typed_bytes value;
  json_t *container;
  unsigned depth;
};

typedef LIST(struct task) task_list;

static json_t *as_hex(struct typed_bytes value) {
  char *text = allocate(sizeof "hex:" + 2 * value.size, 1), *end = text + sprintf(text, "hex:");
  for (size_t i = 0; i < value.size; i++)
    end += sprintf(end, "%02x", value.bytes[i]);
  return json.json_string(text);
}

static json_t *as_integer(struct typed_bytes value, unsigned first_bit, unsigned bits) {
  graft_bpf_type_info info = describe_bytes(value);
  graft_bpf_member enumerator = {.size = sizeof enumerator};
  uint64_t number = 0;
  for (unsigned i = 0; i < bits; i++)
    number |= (uint64_t)(value.bytes[(first_bit + i) / 8] >> (first_bit + i) % 8 & 1) << i;
  if (info.is_signed && number >> (bits - 1))
    number |= UINT64_MAX << (bits - 1);
  for (size_t i = 0; info.kind == GRAFT_BPF_TYPE_ENUM &&
                     graft_bpf_type_get_member(value.type, value.id, i, &enumerator);
       i++)
    if (enumerator.value == number)
      return json.json_string(printable(enumerator.name));
  if (info.kind == GRAFT_BPF_TYPE_BOOLEAN && number > 1)
    return as_hex((struct typed_bytes){.bytes = value.bytes, .size = 1});
  if (info.kind == GRAFT_BPF_TYPE_BOOLEAN)
    return number ? json.json_true() : json.json_false();
  return info.is_signed ? json.json_integer((json_int_t)number) : json_from_unsigned(number);
}

static json_t *as_float(struct typed_bytes value) {
  double wide = 0;
  float narrow = 0;
  memcpy(value.size == sizeof wide ? (void *)&wide : &narrow, value.bytes, value.size);
  double number = value.size == sizeof wide ? wide : narrow;
  return isfinite(number) ? json.json_real(number) : as_hex(value);
}

/* NULL unless it is an array of char that holds plain text, and then only zeros. */
static json_t *as_text(struct typed_bytes value, const graft_bpf_type_info *array) {
  graft_bpf_type_info element = {.size = sizeof element};
  if (!value.size || !graft_bpf_type_get_info(value.type, array->element_id, &element) ||
      element.kind != GRAFT_BPF_TYPE_CHARACTER)
    return NULL;
  size_t length = strnlen((const char *)value.bytes, value.size);
  for (size_t i = 0; i < value.size; i++)
    if (i < length ? value.bytes[i] < ' ' || value.bytes[i] > '~' : value.bytes[i] != 0)
      return NULL;
  const char *text = copy_text((const char *)value.bytes, length);
  return starts_with(text, "hex:") ? NULL : json.json_string(text);
}

/* An array or a struct comes back empty, with a task to fill it. */
static json_t *start_value(struct typed_bytes value, unsigned depth, task_list *tasks) {
  graft_bpf_type_info info = describe_bytes(value);
  if (!info.kind || depth == MAX_TYPE_NESTING)
    return as_hex(value);
  if (info.kind == GRAFT_BPF_TYPE_FLOAT)
    return as_float(value);
  if (info.kind < GRAFT_BPF_TYPE_ARRAY)
    return as_integer(value, 0, 8 * (unsigned)value.size);
  json_t *result = info.kind == GRAFT_BPF_TYPE_ARRAY ? as_text(value, &info) : NULL;
  if (result)
    return result;
  result = info.kind == GRAFT_BPF_TYPE_ARRAY ? json.json_array() : json.json_object();
  LIST_ADD(tasks, (struct task){value, result, depth + 1});
  return result;
}

static void add_member(struct task task, const graft_bpf_member *member, task_list *tasks) {
  struct typed_bytes part;
  if (!locate_member(task.value, member, &part))
    return;
  if (*member->name && member->bit_size)
    json_put(task.container, member->name,
             as_integer(part, member->bit_offset % 8, (unsigned)member->bit_size));
  else if (*member->name)
    json_put(task.container, member->name, start_value(part, task.depth, tasks));
  else if (describe_bytes(part).kind >= GRAFT_BPF_TYPE_STRUCT && task.depth < MAX_TYPE_NESTING)
    LIST_ADD(tasks, (struct task){part, task.container, task.depth + 1});
}

/* Returns how many parts it has. */
static size_t add_parts(struct task task, task_list *tasks) {
  graft_bpf_type_info info = describe_bytes(task.value);
  graft_bpf_member member = {.size = sizeof member};
  if (info.kind != GRAFT_BPF_TYPE_ARRAY) {
    for (size_t i = 0; graft_bpf_type_get_member(task.value.type, task.value.id, i, &member); i++)
      add_member(task, &member, tasks);
    return info.count;
  }
  size_t count = task.value.size ? info.count : 0;
  for (size_t i = 0; i < count; i++) {
    size_t size = task.value.size / count;
    struct typed_bytes element = {task.value.type, info.element_id, task.value.bytes + i * size,
                                  size};
    json.json_array_append_new(task.container, start_value(element, task.depth, tasks));
  }
  return count;
}

json_t *to_json(struct typed_bytes value) {
  task_list tasks = {0};
  json_t *result = start_value(value, 0, &tasks);
  size_t parts = 0;
  for (size_t i = 0; i < tasks.count; i++) {
    parts += add_parts(tasks.items[i], &tasks);
    if (parts > (value.size + MAX_TYPE_NESTING) * MOST_MEMBERS_PER_BYTE)
      return as_hex(value);
  }
  return result;
}

#else
typedef int json_needs_jansson;
#endif
