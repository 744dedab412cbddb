/* Filling a typed value from JSON. */
#ifdef GRAFT_HAVE_JANSSON
#include "bpf/json.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* A value that is still to be filled. For a bit-field, its bytes start at the one with its lowest
 * bit. */
struct task {
  struct json_place place;
  struct typed_bytes value;
  unsigned first_bit, bit_size;
};

typedef LIST(struct task) task_list;

static const char *spell(struct typed_bytes value) {
  char text[256];
  if (!describe_bytes(value).size)
    return format_text("%zu bytes", value.size);
  graft_bpf_type_spell(value.type, value.id, text, sizeof text);
  return copy_text(text, strlen(text));
}

static _Noreturn void fail_type(const struct task *task, const char *form) {
  fail_expecting(task->place, format_text("%s (%s)", spell(task->value), form));
}

/* ---- Bytes as text ---- */

/* Pairs of digits, with any spaces or colons between them. */
static bool parse_hex(const char *text, uint8_t *bytes, size_t size) {
  for (size_t i = 0; i < size; i++, text += 2) {
    text += strspn(text, " :");
    if (!isxdigit((uint8_t)text[0]) || !isxdigit((uint8_t)text[1]))
      return false;
    bytes[i] = (uint8_t)strtoul((char[]){text[0], text[1], '\0'}, NULL, 16);
  }
  return !text[strspn(text, " ")];
}

/* Anything can be given as "hex:...", and anything of an address's size as that address. */
static bool parse_bytes(const char *text, struct typed_bytes value) {
  enum {
    MAC_BYTES = 6
  };
  if (starts_with(text, "hex:"))
    return parse_hex(text + strlen("hex:"), value.bytes, value.size);
  if (value.size == MAC_BYTES)
    return strlen(text) == 3 * MAC_BYTES - 1 && parse_hex(text, value.bytes, value.size);
  if (value.size == sizeof(struct in_addr))
    return inet_pton(AF_INET, text, value.bytes) == 1;
  return value.size == sizeof(struct in6_addr) && inet_pton(AF_INET6, text, value.bytes) == 1;
}

/* ---- Integers ---- */

static bool parse_digits(const char *text, const char *ending, uint64_t *number) {
  char *end = NULL;
  errno = 0;
  *number = strtoull(text, &end, starts_with(text, "0x") ? 16 : 10);
  return isdigit((uint8_t)*text) && !errno && !strcmp(end, ending);
}

static bool parse_integer(const struct task *task, const char *text, uint64_t *number,
                          bool *is_negative) {
  graft_bpf_member enumerator = {.size = sizeof enumerator};
  for (size_t i = 0; graft_bpf_type_get_member(task->value.type, task->value.id, i, &enumerator);
       i++) {
    if (!strcmp(enumerator.name, text)) {
      *number = enumerator.value;
      *is_negative = describe_bytes(task->value).is_signed && (int64_t)*number < 0;
      return true;
    }
  }
  bool is_short = starts_with(text, "htons(");
  if (is_short || starts_with(text, "htonl(")) {
    if (!parse_digits(text + strlen("htons("), ")", number) || *number >> (is_short ? 16 : 32))
      return false;
    *number = is_short ? htons((uint16_t)*number) : htonl((uint32_t)*number);
    return true;
  }
  bool has_minus = *text == '-';
  if (!parse_digits(text + has_minus, "", number) || (has_minus && -*number <= INT64_MAX))
    return false;
  *number = has_minus ? -*number : *number;
  *is_negative = has_minus;
  return true;
}

static bool read_integer(const struct task *task, uint64_t *number, bool *is_negative) {
  const json_t *value = task->place.value;
  if (json_is_string(value))
    return parse_integer(task, json.json_string_value(value), number, is_negative);
  *number = json_is_true(value) + (uint64_t)json.json_integer_value(value);
  *is_negative = (int64_t)*number < 0;
  return json_is_integer(value) || json_is_boolean(value);
}

static const char *list_members(struct typed_bytes value) {
  enum {
    MOST_NAMED = 24
  };
  const char *names = "";
  graft_bpf_member member = {.size = sizeof member};
  for (size_t i = 0; i <= MOST_NAMED && graft_bpf_type_get_member(value.type, value.id, i, &member);
       i++)
    if (*member.name)
      names =
          format_text("%s%s%s", names, *names ? ", " : "", i < MOST_NAMED ? member.name : "...");
  return names;
}

/* Without a type, a number may have either sign. */
static void fill_integer(const struct task *task, const graft_bpf_type_info *info) {
  unsigned bits = task->bit_size ? task->bit_size : 8 * (unsigned)task->value.size;
  uint64_t mask = UINT64_MAX >> (64 - bits), highest = info->is_signed ? mask >> 1 : mask;
  int64_t lowest = info->is_signed || !info->size ? -(int64_t)(mask >> 1) - 1 : 0;
  uint64_t number = 0;
  bool is_negative = false;
  if (info->kind == GRAFT_BPF_TYPE_BOOLEAN)
    highest = 1;
  if (!read_integer(task, &number, &is_negative) ||
      (is_negative ? (int64_t)number < lowest : number > highest)) {
    if (info->kind == GRAFT_BPF_TYPE_ENUM)
      fail_type(task, format_text("a number, or one of %s", list_members(task->value)));
    fail_type(task, info->kind == GRAFT_BPF_TYPE_BOOLEAN
                        ? "true or false"
                        : format_text("an integer from %" PRId64 " to %" PRIu64, lowest, highest));
  }
  for (unsigned i = 0; i < bits; i++) {
    uint8_t *byte = &task->value.bytes[(task->first_bit + i) / 8];
    unsigned shift = (task->first_bit + i) % 8;
    *byte = (uint8_t)((*byte & ~(1U << shift)) | (number >> i & 1) << shift);
  }
}

static void fill_float(const struct task *task) {
  if (!json_is_number(task->place.value))
    fail_type(task, "a number");
  double wide = json.json_number_value(task->place.value);
  float narrow = (float)wide;
  memcpy(task->value.bytes, task->value.size == sizeof wide ? (void *)&wide : &narrow,
         task->value.size);
}

/* ---- Arrays and structs ---- */

static void fill_array(const struct task *task, const graft_bpf_type_info *info, task_list *tasks) {
  struct typed_bytes element = {task->value.type, info->element_id, task->value.bytes,
                                info->count ? task->value.size / info->count : 0};
  const char *text = json.json_string_value(task->place.value);
  size_t count = json.json_array_size(task->place.value);
  if (text && element.size == 1 && strlen(text) <= info->count && !starts_with(text, "hex:")) {
    memset(element.bytes, 0, info->count);
    memcpy(element.bytes, text, strnlen(text, info->count));
    return;
  }
  if (!json_is_array(task->place.value) || count > info->count)
    fail_type(task, format_text("an array%s of up to %zu", element.size == 1 ? " or a string" : "",
                                info->count));
  for (size_t i = 0; i < count; i++, element.bytes += element.size)
    LIST_ADD(tasks, (struct task){json_element(task->place, i), element, 0, 0});
}

/* As in C, the members of an anonymous struct or union count as those of the one around it. */
static bool find_member(struct typed_bytes whole, const char *name, struct task *found) {
  enum {
    MOST_ANONYMOUS = 256
  };
  struct typed_bytes scopes[MOST_ANONYMOUS] = {whole};
  graft_bpf_member member = {.size = sizeof member};
  for (size_t next = 0, count = 1; next < count; next++) {
    for (size_t i = 0; graft_bpf_type_get_member(whole.type, scopes[next].id, i, &member); i++) {
      if ((*member.name && strcmp(member.name, name) != 0) ||
          !locate_member(scopes[next], &member, &found->value))
        continue;
      found->bit_size = (unsigned)member.bit_size;
      found->first_bit = member.bit_size ? member.bit_offset % 8 : 0;
      if (*member.name)
        return true;
      if (describe_bytes(found->value).kind >= GRAFT_BPF_TYPE_STRUCT && count < MOST_ANONYMOUS)
        scopes[count++] = found->value;
    }
  }
  return false;
}

static void fill_struct(const struct task *task, task_list *tasks) {
  if (!json_is_object(task->place.value))
    fail_type(task, format_text("an object with any of %s", list_members(task->value)));
  FOR_EACH_MEMBER(member, task->place.value) {
    const char *name = json.json_object_iter_key(member);
    struct task next = {.place = json_member(task->place, name)};
    if (!find_member(task->value, name, &next))
      fail_at(next.place, "is not a member of %s, which has %s", spell(task->value),
              list_members(task->value));
    LIST_ADD(tasks, next);
  }
}

static void fill(const struct task *task, task_list *tasks) {
  const char *text = json.json_string_value(task->place.value);
  graft_bpf_type_info info = describe_bytes(task->value), element = {.size = sizeof element};
  bool is_text = info.kind == GRAFT_BPF_TYPE_ARRAY && text && !starts_with(text, "hex:") &&
                 graft_bpf_type_get_info(task->value.type, info.element_id, &element) &&
                 element.kind == GRAFT_BPF_TYPE_CHARACTER && strlen(text) <= info.count;
  if (text && !is_text && !task->bit_size && parse_bytes(text, task->value))
    return;
  if (!info.kind)
    fail_type(task, format_text("\"hex:\" and %zu digits", 2 * task->value.size));
  if (info.kind == GRAFT_BPF_TYPE_ARRAY)
    fill_array(task, &info, tasks);
  else if (info.kind >= GRAFT_BPF_TYPE_STRUCT)
    fill_struct(task, tasks);
  else if (info.kind == GRAFT_BPF_TYPE_FLOAT)
    fill_float(task);
  else
    fill_integer(task, &info);
}

void from_json(struct json_place place, struct typed_bytes value) {
  task_list tasks = {0};
  LIST_ADD(&tasks, (struct task){place, value, 0, 0});
  for (size_t i = 0; i < tasks.count; i++) {
    struct task task = tasks.items[i];
    fill(&task, &tasks);
  }
}

uint64_t unsigned_from_json(struct json_place place, size_t size) {
  uint64_t number = 0;
  from_json(place, (struct typed_bytes){NULL, 0, (uint8_t *)&number, size});
  return number;
}

#else
typedef int json_needs_jansson;
#endif
