/* script  = { [name] "{" { ("global" | "local") ":" | entry } "}" { name } ";" }
 * entry   = pattern [";"] | "extern" language "{" { pattern [";"] } "}" [";"]
 *
 * A pattern in quotes has no wildcards. Comments are C's, or run from # to the end of the line. */
#include "line/version_script.h"

#include "report.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define SPACES " \t\r\n\f\v"

struct parser {
  const char *path, *text, *at;
  struct symbol_patterns *patterns;
  const char *token; /* the current one, or NULL at the end */
  bool is_quoted;
};

_Noreturn static void fail_at(const struct parser *parser, const char *problem) {
  fail("%s:%u: %s", parser->path, line_number(parser->text, parser->at), problem);
}

static void skip_comments(struct parser *parser) {
  for (;;) {
    parser->at += strspn(parser->at, SPACES);
    if (*parser->at == '#') {
      parser->at += strcspn(parser->at, "\n");
    } else if (starts_with(parser->at, "/*")) {
      const char *end = strstr(parser->at + 2, "*/");
      if (!end)
        fail_at(parser, "a comment is never closed");
      parser->at = end + 2;
    } else {
      return;
    }
  }
}

/* A single colon ends a word, but "::" is part of a C++ name. */
static size_t word_length(const char *start) {
  const char *end = start + strcspn(start, SPACES "{};:\"#/");
  while (starts_with(end, "::"))
    end += 2 + strcspn(end + 2, SPACES "{};:\"#/");
  return end > start ? (size_t)(end - start) : 1;
}

static void advance(struct parser *parser) {
  skip_comments(parser);
  parser->token = NULL;
  parser->is_quoted = *parser->at == '"';
  if (!*parser->at)
    return;
  const char *start = parser->at + parser->is_quoted;
  size_t length = parser->is_quoted ? strcspn(start, "\"") : word_length(start);
  if (parser->is_quoted && !start[length])
    fail_at(parser, "a quote is never closed");
  parser->token = copy_text(start, length);
  parser->at = start + length + parser->is_quoted;
}

static bool accept(struct parser *parser, const char *token) {
  if (!parser->token || parser->is_quoted || strcmp(parser->token, token) != 0)
    return false;
  advance(parser);
  return true;
}

static void expect(struct parser *parser, const char *token) {
  if (!accept(parser, token))
    fail_at(parser, format_text("expected '%s'", token));
}

static bool is_at_name(const struct parser *parser) {
  return parser->token &&
         (parser->is_quoted || parser->token[1] || !strchr("{};:/", *parser->token));
}

static void add_pattern(struct symbol_patterns *patterns, struct symbol_pattern pattern,
                        bool is_quoted) {
  patterns->has_cxx |= pattern.is_cxx;
  patterns->is_sorted = false;
  if (is_quoted || !strpbrk(pattern.text, "*?["))
    LIST_ADD(&patterns->exact, pattern);
  else
    LIST_ADD(&patterns->wildcards, pattern);
}

void add_global_pattern(struct symbol_patterns *patterns, const char *text) {
  add_pattern(patterns, (struct symbol_pattern){text, .scope = SCOPE_GLOBAL}, false);
}

static void end_entry(struct parser *parser) {
  if (!accept(parser, ";") && !(parser->token && *parser->token == '}'))
    fail_at(parser, "expected ';'");
}

static void parse_pattern(struct parser *parser, enum symbol_scope scope, bool is_cxx) {
  if (!is_at_name(parser))
    fail_at(parser, "expected a symbol or '}'");
  add_pattern(parser->patterns, (struct symbol_pattern){parser->token, is_cxx, scope},
              parser->is_quoted);
  advance(parser);
  end_entry(parser);
}

static void parse_language(struct parser *parser, enum symbol_scope scope) {
  bool is_cxx = strcasecmp(parser->token, "C++") == 0;
  if (!is_cxx && strcasecmp(parser->token, "C") != 0)
    fail_at(parser, "the language must be \"C\" or \"C++\"");
  advance(parser);
  expect(parser, "{");
  while (!accept(parser, "}"))
    parse_pattern(parser, scope, is_cxx);
  end_entry(parser);
}

/* "global", "local" and "extern" are keywords only if the right character follows. */
static bool accept_keyword(struct parser *parser, const char *keyword, char follower) {
  skip_comments(parser);
  return *parser->at == follower && accept(parser, keyword);
}

static void parse_version(struct parser *parser) {
  if (is_at_name(parser))
    advance(parser);
  expect(parser, "{");
  enum symbol_scope scope = SCOPE_GLOBAL;
  while (!accept(parser, "}")) {
    if (accept_keyword(parser, "global", ':')) {
      scope = SCOPE_GLOBAL;
      expect(parser, ":");
    } else if (accept_keyword(parser, "local", ':')) {
      scope = SCOPE_LOCAL;
      expect(parser, ":");
    } else if (accept_keyword(parser, "extern", '"')) {
      parse_language(parser, scope);
    } else {
      parse_pattern(parser, scope, false);
    }
  }
  while (is_at_name(parser))
    advance(parser);
  expect(parser, ";");
}

void read_version_script(const char *path, struct symbol_patterns *patterns) {
  const char *text = read_text_file(path);
  struct parser parser = {path, text, text, .patterns = patterns};
  for (advance(&parser); parser.token;)
    parse_version(&parser);
}

static int compare_patterns(const void *left, const void *right) {
  const struct symbol_pattern *a = left;
  const struct symbol_pattern *b = right;
  if (a->scope != b->scope)
    return COMPARE(a->scope, b->scope);
  return a->is_cxx != b->is_cxx ? COMPARE(a->is_cxx, b->is_cxx) : strcmp(a->text, b->text);
}

static bool lists(const struct symbol_patterns *patterns, struct symbol_pattern wanted) {
  return patterns->exact.count && bsearch(&wanted, patterns->exact.items, patterns->exact.count,
                                          sizeof wanted, compare_patterns);
}

enum symbol_scope scope_of(struct symbol_patterns *patterns, const char *symbol) {
  if (!patterns->is_sorted && patterns->exact.count)
    qsort(patterns->exact.items, patterns->exact.count, sizeof *patterns->exact.items,
          compare_patterns);
  patterns->is_sorted = true;
  const char *cxx_name = patterns->has_cxx ? demangle(symbol) : symbol;
  for (enum symbol_scope scope = SCOPE_GLOBAL; scope > SCOPE_UNLISTED; scope--)
    if (lists(patterns, (struct symbol_pattern){symbol, false, scope}) ||
        lists(patterns, (struct symbol_pattern){cxx_name, true, scope}))
      return scope;

  enum symbol_scope by_wildcard = SCOPE_UNLISTED;
  enum symbol_scope by_star = SCOPE_UNLISTED;
  for (size_t i = 0; i < patterns->wildcards.count; i++) {
    const struct symbol_pattern *pattern = &patterns->wildcards.items[i];
    enum symbol_scope *best = strcmp(pattern->text, "*") == 0 ? &by_star : &by_wildcard;
    if (pattern->scope > *best &&
        fnmatch(pattern->text, pattern->is_cxx ? cxx_name : symbol, 0) == 0)
      *best = pattern->scope;
  }
  return by_wildcard != SCOPE_UNLISTED ? by_wildcard : by_star;
}
