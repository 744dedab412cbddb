/* bpf_printk. The program's format never reaches the C library: each conversion is parsed here. */
#include "backend/bpf/helpers.h"

#include <arpa/inet.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>

enum {
  MAX_TEXT_BYTES = 1024,
  MAX_VALUES = 12,
};

struct printer {
  graft_bpf_call *run;
  const char *format, *format_end;
  uint64_t values[MAX_VALUES];
  size_t value_count, values_used;
  size_t length;
  char text[MAX_TEXT_BYTES];
};

struct conversion {
  bool is_left, has_zeros, is_long;
  const char *sign; /* of a number that is not negative */
  size_t width;
};

static void put(struct printer *printer, char character, size_t count) {
  for (; count && printer->length < MAX_TEXT_BYTES - 1; count--)
    printer->text[printer->length++] = character;
}

static void put_text(struct printer *printer, const char *text, size_t length) {
  for (size_t i = 0; i < length; i++)
    put(printer, text[i], 1);
}

static void put_field(struct printer *printer, const struct conversion *conversion,
                      const char *sign, const char *text, size_t length) {
  size_t padding = conversion->width - min_u64(conversion->width, strlen(sign) + length);
  put(printer, ' ', conversion->is_left || conversion->has_zeros ? 0 : padding);
  put_text(printer, sign, strlen(sign));
  put(printer, '0', !conversion->is_left && conversion->has_zeros ? padding : 0);
  put_text(printer, text, length);
  put(printer, ' ', conversion->is_left ? padding : 0);
}

/* Another thread may take the format's NUL away, so its size bounds it too. */
static char next(const struct printer *printer) {
  return printer->format < printer->format_end ? *printer->format : '\0';
}

static bool accept_character(struct printer *printer, char character) {
  bool is_next = next(printer) == character;
  printer->format += is_next;
  return is_next;
}

static struct conversion read_conversion(struct printer *printer) {
  struct conversion conversion = {.sign = ""};
  for (;;) {
    if (accept_character(printer, '-'))
      conversion.is_left = true;
    else if (accept_character(printer, '0'))
      conversion.has_zeros = true;
    else if (accept_character(printer, '+'))
      conversion.sign = "+";
    else if (accept_character(printer, ' '))
      conversion.sign = *conversion.sign ? conversion.sign : " ";
    else
      break;
  }
  for (char digit; (digit = next(printer)) >= '0' && digit <= '9'; printer->format++)
    conversion.width = min_u64(conversion.width * 10 + (digit - '0'), MAX_TEXT_BYTES);
  conversion.is_long = accept_character(printer, 'l');
  accept_character(printer, 'l');
  return conversion;
}

static bool put_string(struct printer *printer, const struct conversion *conversion,
                       uint64_t address) {
  const char *text = graft_bpf_readable(printer->run, address, 1);
  if (text)
    put_field(printer, conversion, "", text,
              strnlen(text, min_u64(printer->run->end - address, MAX_TEXT_BYTES)));
  return text;
}

/* %pI4 and %pI6 print the network address that the value points at. */
static bool put_pointer(struct printer *printer, const struct conversion *conversion,
                        uint64_t address) {
  char text[INET6_ADDRSTRLEN];
  if (accept_character(printer, 'I') || accept_character(printer, 'i')) {
    bool is_v4 = accept_character(printer, '4');
    if (!is_v4 && !accept_character(printer, '6'))
      return false;
    const void *bytes = graft_bpf_readable(printer->run, address, is_v4 ? 4 : 16);
    if (!bytes)
      return false;
    inet_ntop(is_v4 ? AF_INET : AF_INET6, bytes, text, sizeof text);
  } else {
    if (!accept_character(printer, 'x'))
      accept_character(printer, 'K');
    snprintf(text, sizeof text, "%016" PRIx64, address);
  }
  put_field(printer, conversion, "", text, strlen(text));
  return true;
}

static bool put_conversion(struct printer *printer) {
  struct conversion conversion = read_conversion(printer);
  char letter = next(printer), text[24];
  if (!letter || printer->values_used == printer->value_count)
    return false;
  printer->format++;
  uint64_t value = printer->values[printer->values_used++];
  uint64_t number = conversion.is_long ? value : (uint32_t)value;
  const char *sign = "";
  switch (letter) {
  case 's':
    return put_string(printer, &conversion, value);
  case 'p':
    return put_pointer(printer, &conversion, value);
  case 'c':
    snprintf(text, sizeof text, "%c", (char)value);
    break;
  case 'd':
  case 'i':
    number = conversion.is_long ? value : (uint64_t)(int32_t)value;
    sign = (int64_t)number < 0 ? "-" : conversion.sign;
    snprintf(text, sizeof text, "%" PRIu64, (int64_t)number < 0 ? -number : number);
    break;
  case 'u':
    snprintf(text, sizeof text, "%" PRIu64, number);
    break;
  case 'x':
  case 'X':
    snprintf(text, sizeof text, letter == 'x' ? "%" PRIx64 : "%" PRIX64, number);
    break;
  default:
    return false;
  }
  put_field(printer, &conversion, sign, text, strlen(text));
  return true;
}

static uint64_t print(graft_bpf_call *run, uint64_t format, uint32_t format_size,
                      const void *values, size_t value_count) {
  struct printer printer = {.run = run, .value_count = value_count};
  printer.format = graft_bpf_readable(run, format, format_size);
  if (!printer.format || !memchr(printer.format, '\0', format_size))
    return -EINVAL;
  printer.format_end = printer.format + format_size;
  memcpy(printer.values, values, value_count * sizeof(uint64_t));
  for (char character; (character = next(&printer));) {
    printer.format++;
    if (character != '%' || accept_character(&printer, '%'))
      put(&printer, character, 1);
    else if (!put_conversion(&printer))
      return -EINVAL;
  }
  const graft_bpf_options *options = &run->vm->options;
  if (options->print)
    options->print(options->print_context, printer.text);
  return printer.length;
}

uint64_t helper_printk(graft_bpf_call *run, const uint64_t arguments[5], void *context) {
  (void)context;
  return print(run, arguments[0], arguments[1], &arguments[2], 3);
}

uint64_t helper_vprintk(graft_bpf_call *run, const uint64_t arguments[5], void *context) {
  (void)context;
  uint32_t size = arguments[3];
  const void *values = graft_bpf_readable(run, arguments[2], size);
  if (!values || size % sizeof(uint64_t) || size > MAX_VALUES * sizeof(uint64_t))
    return -EINVAL;
  return print(run, arguments[0], arguments[1], values, size / sizeof(uint64_t));
}
