/* check      = expression "=" expression
 * expression = term { ("+" | "-" | "&" | "|" | "<<" | ">>") term }
 * term       = (number | symbol | call | "(" expression ")") { "[" high ":" low "]" }
 *            | "*{" size "}" expression
 *
 * Operators have no precedence, and apply from left to right. A load takes all the rest of its
 * expression as the address: *{4}a + 4 reads at a + 4. */
#include "check/expression.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

enum {
  MAX_DEPTH = 64
};

/* An expression that is not finished: the whole side, a parenthesis or a load's address. */
struct level {
  uint64_t value;
  char operation;     /* that joins the next term to `value` */
  uint64_t load_size; /* or 0 */
};

struct parser {
  const char *at;
  struct check_scope *scope;
  const char *error;
  struct level levels[MAX_DEPTH];
  int depth;
};

static bool refuse(struct parser *parser, const char *error) {
  parser->error = error;
  return false;
}

static char peek(struct parser *parser) {
  while (isspace((unsigned char)*parser->at))
    parser->at++;
  return *parser->at;
}

static bool accept(struct parser *parser, const char *token) {
  if (!peek(parser) || strncmp(parser->at, token, strlen(token)) != 0)
    return false;
  parser->at += strlen(token);
  return true;
}

#define EXPECT(parser, token) (accept(parser, token) || refuse(parser, "expected '" token "'"))

static bool read_number(struct parser *parser, uint64_t *value) {
  if (!isdigit((unsigned char)peek(parser)))
    return refuse(parser, "expected a number");
  char *end;
  errno = 0;
  *value = strtoull(parser->at, &end, 0);
  if (errno)
    return refuse(parser, "the number does not fit in 64 bits");
  parser->at = end;
  return true;
}

static bool read_symbol(struct parser *parser, struct span *name) {
  peek(parser);
  name->start = parser->at;
  for (unsigned char c; (c = *parser->at) && (isalnum(c) || c >= 0x80 || strchr("_.$:", c));)
    parser->at++;
  name->length = (int)(parser->at - name->start);
  return name->length > 0 || refuse(parser, "expected a number, a name, '(' or '*'");
}

/* A file's or a section's name may hold anything but the character that ends it. */
static void read_until(struct parser *parser, const char *end, struct span *text) {
  peek(parser);
  *text = (struct span){parser->at, (int)strcspn(parser->at, end)};
  parser->at += text->length;
  while (text->length && isspace((unsigned char)text->start[text->length - 1]))
    text->length--;
}

static bool read_arguments(struct parser *parser, struct query *query) {
  if (query->kind == QUERY_NEXT_PC || query->kind == QUERY_OPERAND) {
    if (!read_symbol(parser, &query->name) ||
        (accept(parser, "+") && !read_number(parser, &query->address)))
      return false;
    return query->kind == QUERY_NEXT_PC ||
           (EXPECT(parser, ",") && read_number(parser, &query->number));
  }
  read_until(parser, ",", &query->file);
  if (!EXPECT(parser, ","))
    return false;
  read_until(parser, ")", &query->name);
  return true;
}

static enum query_kind function_named(struct span name) {
  static const char *const names[] = {[QUERY_NEXT_PC] = "next_pc",
                                      [QUERY_OPERAND] = "decode_operand",
                                      [QUERY_GOT] = "got_addr",
                                      [QUERY_STUB] = "stub_addr",
                                      [QUERY_SECTION] = "section_addr"};
  for (enum query_kind kind = QUERY_NEXT_PC; kind < COUNT_OF(names); kind++)
    if (strncmp(name.start, names[kind], name.length) == 0 && !names[kind][name.length])
      return kind;
  return QUERY_SYMBOL;
}

static bool ask(struct parser *parser, const struct query *query, uint64_t *value) {
  parser->error = parser->scope->answer(parser->scope, query, value);
  return !parser->error;
}

static bool read_atom(struct parser *parser, uint64_t *value) {
  if (isdigit((unsigned char)peek(parser)))
    return read_number(parser, value);
  const char *start = parser->at;
  struct query query = {0};
  if (!read_symbol(parser, &query.name))
    return false;
  query.kind = function_named(query.name);
  if (query.kind != QUERY_SYMBOL &&
      !(EXPECT(parser, "(") && read_arguments(parser, &query) && EXPECT(parser, ")")))
    return false;
  if (!ask(parser, &query, value))
    parser->at = start;
  return !parser->error;
}

static bool apply_slices(struct parser *parser, uint64_t *value) {
  while (accept(parser, "[")) {
    uint64_t high;
    uint64_t low;
    if (!read_number(parser, &high) || !EXPECT(parser, ":") || !read_number(parser, &low) ||
        !EXPECT(parser, "]"))
      return false;
    if (high > 63 || low > high)
      return refuse(parser, "a slice is [high:low], with 63 >= high >= low");
    *value = (*value & (UINT64_MAX >> (63 - high))) >> low;
  }
  return true;
}

static uint64_t combine(uint64_t left, char operation, uint64_t right) {
  switch (operation) {
  case '+':
    return left + right;
  case '-':
    return left - right;
  case '&':
    return left & right;
  case '|':
    return left | right;
  case '<':
    return right < 64 ? left << right : 0;
  default:
    return right < 64 ? left >> right : 0;
  }
}

static bool accept_operation(struct parser *parser, char *operation) {
  static const char *const tokens[] = {"+", "-", "&", "|", "<<", ">>"};
  for (size_t i = 0; i < COUNT_OF(tokens); i++) {
    if (accept(parser, tokens[i])) {
      *operation = tokens[i][0];
      return true;
    }
  }
  return false;
}

/* Opens a level for each parenthesis and load before a term's first number or name. */
static bool open_levels(struct parser *parser) {
  for (;;) {
    uint64_t size = 0;
    if (accept(parser, "*")) {
      if (!EXPECT(parser, "{") || !read_number(parser, &size) || !EXPECT(parser, "}"))
        return false;
      if (size < 1 || size > 8)
        return refuse(parser, "a load has from 1 to 8 bytes");
    } else if (!accept(parser, "(")) {
      return true;
    }
    if (parser->depth + 1 == MAX_DEPTH)
      return refuse(parser, "the expression nests 64 deep");
    parser->levels[++parser->depth] = (struct level){.operation = '+', .load_size = size};
  }
}

/* Joins a term to its level. If no operation follows, that level is itself a finished term. */
static bool close_levels(struct parser *parser, uint64_t term) {
  for (;;) {
    struct level *level = &parser->levels[parser->depth];
    if (!apply_slices(parser, &term))
      return false;
    term = level->value = combine(level->value, level->operation, term);
    if (accept_operation(parser, &level->operation))
      return true;
    if (parser->depth-- == 0)
      return true;
    struct query load = {.kind = QUERY_LOAD, .address = term, .number = level->load_size};
    if (!(level->load_size ? ask(parser, &load, &term) : EXPECT(parser, ")")))
      return false;
  }
}

static bool read_side(struct parser *parser, uint64_t *value) {
  parser->levels[0] = (struct level){.operation = '+'};
  for (parser->depth = 0; parser->depth >= 0;)
    if (!open_levels(parser) || !read_atom(parser, value) || !close_levels(parser, *value))
      return false;
  *value = parser->levels[0].value;
  return true;
}

struct verdict evaluate_check(const char *text, struct check_scope *scope) {
  struct parser parser = {.at = text, .scope = scope};
  struct verdict verdict = {0};
  if (read_side(&parser, &verdict.left) && EXPECT(&parser, "=") &&
      read_side(&parser, &verdict.right) && peek(&parser))
    refuse(&parser, "expected an operator or the end of the line");
  verdict.error = parser.error;
  verdict.error_at = parser.at;
  return verdict;
}
