/* bpf_printk and bpf_snprintf, with the formats that the kernel accepts. The program's format never
 * reaches the C library: each conversion is parsed here. */
#include "backend/bpf/helpers/helpers.h"

#include <inttypes.h>
#include <stdio.h>

enum {
  MAX_TEXT_BYTES = 1024,
  MAX_VALUES = 12,
  ARGUMENT_BYTES = 512, /* the kernel copies all values and strings to a buffer of this size */
  WIDEST = INT16_MAX,
};

struct printer {
  graft_bpf_call *run;
  const char *format, *format_end;
  uint64_t values[MAX_VALUES];
  size_t value_count, values_used;
  size_t argument_bytes;
  char *text;
  size_t room;   /* for the text and its NUL */
  size_t length; /* that the whole text would have */
};

struct conversion {
  bool is_left, has_zeros;
  const char *sign; /* of a number that is not negative */
  size_t width;
};

static void put(struct printer *printer, char character, size_t count) {
  for (size_t at = printer->length; at < printer->length + count && at < printer->room; at++)
    printer->text[at] = character;
  printer->length += count;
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
    conversion.width = min_u64(conversion.width * 10 + (digit - '0'), WIDEST);
  return conversion;
}

static bool is_space(char character) {
  return character == ' ' || (character >= '\t' && character <= '\r');
}

/* A letter or a digit after %s or %p would be an extension that BPF lacks. */
static bool ends_conversion(char character) {
  char letter = (char)(character | 0x20);
  return !(character >= '0' && character <= '9') && !(letter >= 'a' && letter <= 'z');
}

/* From here on, an int is zero or an error. */
static int take_argument_room(struct printer *printer, size_t size, size_t alignment) {
  printer->argument_bytes = align_up(printer->argument_bytes, alignment) + size;
  return printer->argument_bytes <= ARGUMENT_BYTES ? 0 : -ENOSPC;
}

/* A string that cannot be read is empty. */
static int put_string(struct printer *printer, struct conversion conversion, uint64_t address) {
  char text[ARGUMENT_BYTES];
  if (printer->argument_bytes == ARGUMENT_BYTES)
    return -ENOSPC;
  int64_t size =
      probe_read_string(printer->run, address, text, ARGUMENT_BYTES - printer->argument_bytes);
  size = size < 0 ? 1 : size;
  conversion.has_zeros = false;
  put_field(printer, &conversion, "", text, size - 1);
  return take_argument_room(printer, size, 1);
}

/* %pI4 is 1.2.3.4, and %pi4 001.002.003.004. %pI6 has every digit, and %pi6 no colons. The kernel
 * ignores a width. */
static int put_network_address(struct printer *printer, bool is_usual, uint64_t address) {
  bool is_v4 = accept_character(printer, '4');
  if (!is_v4 && !accept_character(printer, '6'))
    return -EINVAL;
  uint8_t bytes[16];
  size_t size = is_v4 ? 4 : 16, start = printer->length;
  if (!probe_read(printer->run, address, bytes, size))
    memset(bytes, 0, size);
  for (size_t i = 0; i < size; i++) {
    char part[4];
    if (i && (is_v4 || (is_usual && i % 2 == 0)))
      put(printer, is_v4 ? '.' : ':', 1);
    int length = is_v4 ? snprintf(part, sizeof part, "%0*u", is_usual ? 1 : 3, bytes[i])
                       : snprintf(part, sizeof part, "%02x", bytes[i]);
    put_text(printer, part, length);
  }
  return take_argument_room(printer, printer->length - start + 1, 1);
}

/* The kernel would hash a plain %p, and look a %pS up among its symbols. */
static int put_pointer(struct printer *printer, struct conversion conversion, uint64_t address) {
  char text[24];
  if (accept_character(printer, 'k') || accept_character(printer, 'u'))
    return accept_character(printer, 's') ? put_string(printer, conversion, address) : -EINVAL;
  if (accept_character(printer, 'I'))
    return put_network_address(printer, true, address);
  if (accept_character(printer, 'i'))
    return put_network_address(printer, false, address);
  if (accept_character(printer, 's') || accept_character(printer, 'S') ||
      accept_character(printer, 'B')) {
    conversion.has_zeros = false;
    snprintf(text, sizeof text, "0x%" PRIx64, address);
  } else if (accept_character(printer, 'x') || accept_character(printer, 'K') ||
             ends_conversion(next(printer))) {
    snprintf(text, sizeof text, "%0*" PRIx64, conversion.width ? 1 : 16, address);
  } else {
    return -EINVAL;
  }
  put_field(printer, &conversion, "", text, strlen(text));
  return take_argument_room(printer, 8, 4);
}

static int put_number(struct printer *printer, struct conversion conversion, uint64_t value) {
  bool is_long = accept_character(printer, 'l');
  accept_character(printer, 'l');
  char text[24];
  const char *sign = "";
  uint64_t number = is_long ? value : (uint32_t)value;
  if (accept_character(printer, 'd') || accept_character(printer, 'i')) {
    number = is_long ? value : (uint64_t)(int32_t)value;
    sign = (int64_t)number < 0 ? "-" : conversion.sign;
    snprintf(text, sizeof text, "%" PRIu64, (int64_t)number < 0 ? -number : number);
  } else if (accept_character(printer, 'u')) {
    snprintf(text, sizeof text, "%" PRIu64, number);
  } else if (accept_character(printer, 'x')) {
    snprintf(text, sizeof text, "%" PRIx64, number);
  } else if (accept_character(printer, 'X')) {
    snprintf(text, sizeof text, "%" PRIX64, number);
  } else {
    return -EINVAL;
  }
  put_field(printer, &conversion, sign, text, strlen(text));
  return take_argument_room(printer, is_long ? 8 : 4, 4);
}

static int put_conversion(struct printer *printer) {
  if (printer->values_used == printer->value_count)
    return -EINVAL;
  uint64_t value = printer->values[printer->values_used++];
  struct conversion conversion = read_conversion(printer);
  if (accept_character(printer, 'p'))
    return put_pointer(printer, conversion, value);
  if (accept_character(printer, 's'))
    return ends_conversion(next(printer)) ? put_string(printer, conversion, value) : -EINVAL;
  if (!accept_character(printer, 'c'))
    return put_number(printer, conversion, value);
  conversion.has_zeros = false;
  put_field(printer, &conversion, "", &(char){(char)value}, 1);
  return take_argument_room(printer, 1, 1);
}

/* Returns the length of the whole text, or an error. */
static int64_t format_text(struct printer *printer, struct bytes format, struct bytes values) {
  if (!format.data || !values.data || !memchr(format.data, '\0', format.size) ||
      values.size % sizeof(uint64_t) || values.size > sizeof printer->values)
    return -EINVAL;
  printer->format = (const char *)format.data;
  printer->format_end = printer->format + format.size;
  printer->value_count = values.size / sizeof(uint64_t);
  memcpy(printer->values, values.data, values.size);
  for (char character; (character = next(printer));) {
    printer->format++;
    if (((uint8_t)character < ' ' && !is_space(character)) || character == 0x7f)
      return -EINVAL;
    if (character != '%' || accept_character(printer, '%')) {
      put(printer, character, 1);
      continue;
    }
    int error = put_conversion(printer);
    if (error)
      return error;
  }
  if (printer->room)
    printer->text[min_u64(printer->length, printer->room - 1)] = '\0';
  return (int64_t)printer->length;
}

static struct bytes bytes_argument(graft_bpf_call *run, uint64_t address, uint32_t size) {
  return (struct bytes){graft_bpf_readable(run, address, size), size};
}

static HELPER(print) {
  char text[MAX_TEXT_BYTES];
  struct printer printer = {.run = run, .text = text, .room = sizeof text};
  struct bytes format = bytes_argument(run, arguments[0], arguments[1]);
  struct bytes values = {(const uint8_t *)&arguments[2], 3 * sizeof(uint64_t)};
  if (run->helper->number == NUMBER_trace_vprintk)
    values = bytes_argument(run, arguments[2], arguments[3]);
  int64_t length = format_text(&printer, format, values);
  const graft_bpf_options *options = &run->vm->options;
  if (length >= 0 && options->print)
    options->print(options->print_context, text);
  return length;
}

static HELPER(print_to_string) {
  struct printer printer = {.run = run, .room = (uint32_t)arguments[1]};
  printer.text = graft_bpf_writable(run, arguments[0], printer.room);
  if (!printer.text || !graft_bpf_readable(run, arguments[2], 1))
    return 0;
  int64_t length = format_text(&printer, run_probe(run, arguments[2]),
                               bytes_argument(run, arguments[3], arguments[4]));
  return length < 0 ? length : length + 1;
}

const struct builtin print_helpers[] = {
    {NUMBER_trace_printk, print},
    {NUMBER_trace_vprintk, print},
    {NUMBER_snprintf, print_to_string},
    {0},
};
