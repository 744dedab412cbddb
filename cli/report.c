#include "report.h"

#include <dlfcn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static bool is_run;
static void (*message_handler)(const char *message);

void divert_messages(void (*handler)(const char *message)) {
  message_handler = handler;
}

void report_as_run(void) {
  is_run = true;
}

static int failure_status(void) {
  return is_run ? STATUS_RUN_FAILED : STATUS_FAILED;
}

/* A rough bound on a name's demangled length, which can be exponential. At worst, three references
 * to an earlier part (S0_, T_) triple it, and a pack expansion repeats it for each character. */
static double demangled_bound(const char *symbol) {
  double length = (double)strlen(symbol);
  double bound = length;
  bool has_expression = strchr(symbol, 'X') || strstr(symbol, "DT") || strstr(symbol, "Dt");
  bool is_in_reference = false;
  for (const char *at = symbol; *at; at++) {
    if (starts_with(at, "Dp") || (has_expression && starts_with(at, "sp")))
      bound *= length;
    if (*at == '_' && is_in_reference)
      bound *= 1.45;
    is_in_reference =
        *at == 'S' || *at == 'T' ||
        (is_in_reference && ((*at >= '0' && *at <= '9') || (*at >= 'A' && *at <= 'Z')));
  }
  return bound;
}

const char *demangle(const char *symbol) {
  enum {
    LARGEST_BOUND = 1 << 30,
    LONGEST_NAME = 1 << 20,
    OUT_OF_MEMORY = -1,
  };
  static char *(*demangler)(const char *, char *, size_t *, int *);
  static bool has_looked;
  if (!starts_with(symbol, "_Z") || demangled_bound(symbol) > LARGEST_BOUND)
    return symbol;
  if (!has_looked) {
    has_looked = true;
    void *library = dlopen("libstdc++.so.6", RTLD_LAZY | RTLD_LOCAL);
    if (library)
      *(void **)&demangler = dlsym(library, "__cxa_demangle");
  }
  int status = 0;
  char *name = demangler ? demangler(symbol, NULL, NULL, &status) : NULL;
  /* Stop demangling after one huge name: an input that has one may have thousands. */
  if (status == OUT_OF_MEMORY || (name && strlen(name) > LONGEST_NAME))
    demangler = NULL;
  const char *copy = name && demangler ? copy_text(name, strlen(name)) : symbol;
  free(name);
  return copy;
}

/* The length of the UTF-8 character at `text`, or 0 if it is malformed or a control. */
static size_t printable_length(const unsigned char *text) {
  static const uint32_t lowest[] = {[2] = 0xa0, [3] = 0x800, [4] = 0x10000};
  if (text[0] < 0x80)
    return text[0] >= 0x20 && text[0] != 0x7f;
  if (text[0] < 0xc0 || text[0] >= 0xf8)
    return 0;
  size_t length = 2 + (text[0] >= 0xe0) + (text[0] >= 0xf0);
  uint32_t code = text[0] & (0x7f >> length);
  for (size_t i = 1; i < length; i++) {
    if ((text[i] & 0xc0) != 0x80)
      return 0;
    code = code << 6 | (text[i] & 0x3f);
  }
  bool is_surrogate = code >= 0xd800 && code < 0xe000;
  return code >= lowest[length] && code <= 0x10ffff && !is_surrogate ? length : 0;
}

const char *printable(const char *text) {
  const unsigned char *at = (const unsigned char *)text;
  while (printable_length(at))
    at += printable_length(at);
  if (!*at)
    return text;

  char *escaped = allocate(strlen(text) + 1, strlen("\\xNN"));
  char *end = escaped;
  for (at = (const unsigned char *)text; *at;) {
    size_t length = printable_length(at);
    end = length ? mempcpy(end, at, length) : end + sprintf(end, "\\x%02x", *at);
    at += length ? length : 1;
  }
  return escaped;
}

static bool wants_colour(void) {
  const char *refusal = getenv("NO_COLOR");
  const char *terminal = getenv("TERM");
  return isatty(STDERR_FILENO) && !(refusal && *refusal) &&
         !(terminal && strcmp(terminal, "dumb") == 0);
}

static void print_message(const char *message) {
  if (message_handler)
    message_handler(message);
  const char *prefix = wants_colour() ? "\033[1;31mgraft:\033[0m " : "graft: ";
  for (;;) {
    const char *hint = strstr(message, "\n  ");
    size_t length = hint ? (size_t)(hint - message) : strlen(message);
    dprintf(STDERR_FILENO, "%s%s\n", prefix, printable(copy_text(message, length)));
    if (!hint)
      return;
    message = hint + 1;
    prefix = "";
  }
}

__attribute__((format(printf, 1, 0))) static void print_list(const char *format,
                                                             va_list arguments) {
  char *message;
  if (vasprintf(&message, format, arguments) < 0)
    exit_out_of_memory();
  print_message(message);
  free(message);
}

/* A part of the library's message in the command's words: demangled, or as an option. */
static void reword(FILE *out, uint64_t kind, const char *text) {
  size_t before_version = strcspn(text, "@");
  switch (kind) {
  case GRAFT_PART_NAME:
    fprintf(out, "%s%s", demangle(copy_text(text, before_version)), text + before_version);
    break;
  case GRAFT_PART_ALLOW_EXEC_STACK:
    fputs("--exec-stack", out);
    break;
  case GRAFT_PART_HOST_ABI:
    fputs("--abi=host", out);
    break;
  case GRAFT_PART_LIBRARY_PATH:
    fputs("with -rpath DIR", out);
    break;
  default:
    fputs(text, out);
  }
}

void report_error(const graft_error *error) {
  char *message;
  size_t length;
  FILE *out = open_memstream(&message, &length);
  if (!out)
    exit_out_of_memory();
  const char *text = graft_error_message(error);
  size_t done = 0;
  graft_error_part part = {.size = sizeof part};
  for (size_t i = 0; graft_error_get_part(error, i, &part); i++) {
    fwrite(text + done, 1, part.offset - done, out);
    reword(out, part.kind, copy_text(text + part.offset, part.length));
    done = part.offset + part.length;
  }
  fputs(text + done, out);
  if (fclose(out) != 0)
    exit_out_of_memory();
  print_message(message);
  free(message);
}

void report(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  print_list(format, arguments);
  va_end(arguments);
}

void fail(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  print_list(format, arguments);
  va_end(arguments);
  exit(failure_status());
}

void fail_misused(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  print_list(format, arguments);
  va_end(arguments);
  dprintf(STDERR_FILENO, "  see 'graft --help'\n");
  exit(is_run ? STATUS_RUN_FAILED : STATUS_MISUSED);
}

void fail_with(graft_error *error) {
  report_error(error);
  graft_error_free(error);
  exit(failure_status());
}

void exit_as_failed(void) {
  exit(failure_status());
}

void exit_out_of_memory(void) {
  dprintf(STDERR_FILENO, "graft: out of memory\n");
  exit(failure_status());
}
