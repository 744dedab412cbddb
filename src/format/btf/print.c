/* A value as text, by its BTF type. Whatever the type does not explain comes out as bytes. */
#include "format/btf/btf.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

enum {
  MAX_NESTING = 16,
  MAX_TEXT_PER_BYTE = 512, /* unions of unions could take exponential time */
};

/* A struct, union or array whose members are being printed. */
struct level {
  struct btf_type type;
  struct bytes value;
  uint32_t next, count;
  uint32_t element_size;
};

struct printer {
  const struct btf *btf;
  char *text;
  size_t room, length;
  struct level levels[MAX_NESTING];
  unsigned depth;
};

__attribute__((format(printf, 2, 3))) static void put(struct printer *printer, const char *format,
                                                      ...) {
  size_t used = min_u64(printer->length, printer->room);
  va_list arguments;
  va_start(arguments, format);
  printer->length += vsnprintf(printer->room ? printer->text + used : NULL, printer->room - used,
                               format, arguments);
  va_end(arguments);
}

static bool is_plain(uint8_t character) {
  return character >= ' ' && character <= '~';
}

static void put_name(struct printer *printer, const char *name) {
  for (const uint8_t *at = (const uint8_t *)name; *at; at++)
    put(printer, is_plain(*at) ? "%c" : "\\x%02x", *at);
}

static size_t size_without_zeros(struct bytes value) {
  while (value.size && !value.data[value.size - 1])
    value.size--;
  return value.size;
}

static void put_untyped(struct printer *printer, struct bytes value) {
  uint64_t number = 0;
  if (is_power_of_two(value.size) && value.size <= sizeof number) {
    memcpy(&number, value.data, value.size);
    put(printer, "%" PRIu64, number);
    return;
  }
  put(printer, "<");
  for (size_t i = 0; i < value.size; i++)
    put(printer, i ? " %02x" : "%02x", value.data[i]);
  put(printer, ">");
}

static bool put_string(struct printer *printer, struct bytes value) {
  size_t length = size_without_zeros(value);
  for (size_t i = 0; i < length; i++)
    if (!is_plain(value.data[i]) || value.data[i] == '"')
      return false;
  put(printer, "\"%.*s\"", (int)length, (const char *)value.data);
  return true;
}

static void put_integer(struct printer *printer, struct btf_type type, uint64_t number,
                        unsigned bits) {
  number = number << (64 - bits) >> (64 - bits);
  int64_t signed_number = (int64_t)(number << (64 - bits)) >> (64 - bits);
  uint32_t encoding = type.kind == BTF_INT ? load32(type.data) : type.has_flag * BTF_INT_SIGNED;
  for (size_t i = 0; type.kind == BTF_ENUM && i < type.count; i++) {
    if (load32(type.data + 8 * i + 4) ==
        (uint32_t)(type.has_flag ? (uint64_t)signed_number : number)) {
      put_name(printer, btf_string(printer->btf, load32(type.data + 8 * i)));
      return;
    }
  }
  if ((encoding & BTF_INT_BOOL) && number <= 1)
    put(printer, number ? "true" : "false");
  else if (encoding & BTF_INT_SIGNED)
    put(printer, "%" PRId64, signed_number);
  else
    put(printer, type.kind == BTF_POINTER ? "0x%" PRIx64 : "%" PRIu64, number);
}

static bool is_integer(struct btf_type type) {
  return type.kind == BTF_INT || type.kind == BTF_ENUM || type.kind == BTF_ENUM64 ||
         type.kind == BTF_POINTER;
}

/* As in a C initialiser, an array leaves out the zeros at its end. */
static void start_array(struct printer *printer, struct btf_type type, struct bytes value) {
  uint32_t element = load32(type.data), size = btf_size(printer->btf, element);
  if (!strcmp(btf_plain_type(printer->btf, element).name, "char") && put_string(printer, value))
    return;
  uint32_t count =
      size ? (max_u64(size_without_zeros(value), value.size > 0) + size - 1) / size : 0;
  printer->levels[printer->depth++] = (struct level){type, value, 0, count, size};
  put(printer, "{");
}

static void start_value(struct printer *printer, uint32_t id, struct bytes value) {
  struct btf_type type = btf_plain_type(printer->btf, id);
  uint64_t number = 0;
  if (btf_size(printer->btf, id) != value.size || printer->depth == MAX_NESTING) {
    put_untyped(printer, value);
  } else if (is_integer(type) && value.size && value.size <= sizeof number) {
    memcpy(&number, value.data, value.size);
    put_integer(printer, type, number, value.size * 8);
  } else if (type.kind == BTF_ARRAY) {
    start_array(printer, type, value);
  } else if (type.kind == BTF_STRUCT || type.kind == BTF_UNION) {
    printer->levels[printer->depth++] = (struct level){type, value, 0, type.count, 0};
    put(printer, "{");
  } else {
    put_untyped(printer, value);
  }
}

static void start_member(struct printer *printer, const struct level *level,
                         const uint8_t *member) {
  const char *name = btf_string(printer->btf, load32(member));
  uint32_t id = load32(member + 4), place = load32(member + 8);
  uint32_t bits = level->type.has_flag ? place >> 24 : 0;
  uint32_t offset = level->type.has_flag ? place & 0xffffff : place;
  put_name(printer, name);
  put(printer, "%s", *name ? ": " : "");

  struct btf_type type = btf_plain_type(printer->btf, id);
  struct bytes value;
  uint64_t number = 0;
  if (!bits && bytes_slice(level->value, offset / 8, btf_size(printer->btf, id), &value))
    start_value(printer, id, value);
  else if (bits && offset % 8 + bits <= 64 && is_integer(type) &&
           bytes_read(level->value, offset / 8, &number, (offset % 8 + bits + 7) / 8))
    put_integer(printer, type, number >> offset % 8, bits);
  else
    put(printer, "?");
}

size_t btf_print(const struct btf *btf, uint32_t id, struct bytes value, char *text, size_t room) {
  struct printer printer = {.btf = btf, .text = text, .room = room};
  size_t longest = (value.size + MAX_NESTING) * MAX_TEXT_PER_BYTE;
  start_value(&printer, id, value);
  while (printer.depth) {
    struct level *level = &printer.levels[printer.depth - 1];
    if (level->next == level->count || printer.length > longest) {
      put(&printer, level->next == level->count ? "}" : "...}");
      printer.depth--;
      continue;
    }
    size_t index = level->next++;
    put(&printer, "%s", index ? ", " : "");
    if (level->type.kind == BTF_ARRAY)
      start_value(
          &printer, load32(level->type.data),
          (struct bytes){level->value.data + index * level->element_size, level->element_size});
    else
      start_member(&printer, level, level->type.data + 12 * index);
  }
  return printer.length;
}
