/* script  = { ("INPUT" | "GROUP") "(" { name | "AS_NEEDED" "(" { name } ")" } ")"
 *           | ("OUTPUT_FORMAT" | "OUTPUT_ARCH") "(" { name } ")" }
 *
 * Commas, semicolons and C comments separate names as spaces do. */
#include "script.h"

#include "report.h"

#include <string.h>

#define SEPARATORS " \t\r\n\f\v,;"

struct scanner {
  const char *path;
  const char *at;
};

/* Returns NULL inside a comment that does not end. */
static const char *skip_separators(const char *at) {
  for (;;) {
    at += strspn(at, SEPARATORS);
    if (!starts_with(at, "/*"))
      return at;
    at = strstr(at + 2, "*/");
    if (!at)
      return NULL;
    at += 2;
  }
}

bool looks_like_script(const char *head) {
  static const char *const commands[] = {"INPUT",    "GROUP",  "OUTPUT_", "SEARCH_DIR",
                                         "SECTIONS", "MEMORY", "ENTRY",   "VERSION"};
  const char *first = skip_separators(head + (starts_with(head, "\xef\xbb\xbf") ? 3 : 0));
  for (size_t i = 0; first && i < COUNT_OF(commands); i++)
    if (starts_with(first, commands[i]))
      return true;
  return !first;
}

/* A name or a parenthesis; NULL at the end. */
static const char *next_token(struct scanner *scanner) {
  const char *start = skip_separators(scanner->at);
  if (!start)
    fail("%s: a comment in this linker script is never closed", scanner->path);
  if (!*start)
    return NULL;
  bool is_quoted = *start == '"';
  start += is_quoted;
  size_t length = strcspn(start, is_quoted ? "\"" : SEPARATORS "()");
  if (is_quoted && !start[length])
    fail("%s: a quote in this linker script is never closed", scanner->path);
  if (!is_quoted && length == 0)
    length = 1;
  scanner->at = start + length + is_quoted;
  return copy_text(start, length);
}

static void expect_list(struct scanner *scanner, const char *command) {
  const char *token = next_token(scanner);
  if (!token || strcmp(token, "(") != 0)
    fail("%s: expected '(' after %s in this linker script", scanner->path, command);
}

static void read_list(struct scanner *scanner, const char *command, script_inputs *inputs) {
  expect_list(scanner, command);
  for (size_t depth = 1; depth > 0;) {
    const char *token = next_token(scanner);
    if (!token || strcmp(token, "(") == 0)
      fail("%s: expected ')' to end %s in this linker script", scanner->path, command);
    if (strcmp(token, ")") == 0) {
      depth--;
    } else if (strcmp(token, "AS_NEEDED") == 0) {
      expect_list(scanner, token);
      depth++;
    } else {
      LIST_ADD(inputs, (struct script_input){token, depth > 1});
    }
  }
}

script_inputs read_script(const char *path) {
  struct scanner scanner = {path, read_text_file(path)};
  script_inputs inputs = {0};
  script_inputs ignored = {0};
  for (const char *command; (command = next_token(&scanner));) {
    if (strcmp(command, "INPUT") == 0 || strcmp(command, "GROUP") == 0)
      read_list(&scanner, command, &inputs);
    else if (strcmp(command, "OUTPUT_FORMAT") == 0 || strcmp(command, "OUTPUT_ARCH") == 0)
      read_list(&scanner, command, &ignored);
    else
      fail("%s: the linker script command '%s' is not supported\n"
           "  graft reads only scripts that list libraries, with INPUT, GROUP and AS_NEEDED",
           path, command);
  }
  return inputs;
}
