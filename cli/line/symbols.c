/* --wrap, --defsym and -z muldefs: what the link's names stand for. */
#include "command.h"

#include <ctype.h>
#include <errno.h>
#include <graft/symbols.h>
#include <stdlib.h>
#include <string.h>

struct alias {
  const char *name;
  const char *target; /* or NULL */
  uint64_t addend;
};

static LIST(const char *) wrapped;
static LIST(struct alias) aliases;
static bool allows_duplicates;

static void note_wrapped(struct command *command, const char *name) {
  LIST_ADD(&wrapped, name);
}

static void allow_duplicates(struct command *command, const char *value) {
  allows_duplicates = true;
}

_Noreturn static void fail_expression(const char *text) {
  fail_misused("--defsym needs NAME=SYMBOL, NAME=NUMBER or NAME=SYMBOL+NUMBER, not '%s'", text);
}

static const char *after_spaces(const char *at) {
  return at + strspn(at, " \t");
}

/* Reads a number as ld does: with C's prefixes, and K or M after it. Returns its end, or NULL. */
static const char *read_number(const char *at, uint64_t *number) {
  char *end;
  errno = 0;
  *number = strtoull(at, &end, 0);
  int shift = 0;
  if (toupper((unsigned char)*end) == 'K')
    shift = 10;
  else if (toupper((unsigned char)*end) == 'M')
    shift = 20;
  *number <<= shift;
  return errno ? NULL : end + (shift != 0);
}

/* Returns the name's end, or NULL if there is no name. */
static const char *read_name(const char *at, const char **name) {
  size_t length = strcspn(at, " \t=+-*/%&|^~!<>?:(),;\"");
  *name = copy_text(at, length);
  return length ? at + length : NULL;
}

/* A sum of numbers and at most one symbol. */
static void note_alias(struct command *command, const char *text) {
  struct alias alias = {0};
  const char *at = read_name(after_spaces(text), &alias.name);
  if (!at || *after_spaces(at) != '=')
    fail_expression(text);
  at = after_spaces(after_spaces(at) + 1);
  for (bool is_first = true; is_first || *at; is_first = false) {
    bool is_negative = *at == '-';
    if (*at == '+' || *at == '-')
      at = after_spaces(at + 1);
    else if (!is_first)
      fail_expression(text);
    uint64_t number = 0;
    if (isdigit((unsigned char)*at))
      at = read_number(at, &number);
    else
      at = alias.target || is_negative ? NULL : read_name(at, &alias.target);
    if (!at)
      fail_expression(text);
    alias.addend += is_negative ? -number : number;
    at = after_spaces(at);
  }
  LIST_ADD(&aliases, alias);
}

static void apply_to_references(struct command *command, graft_link *link) {
  for (size_t i = 0; i < wrapped.count; i++)
    graft_link_wrap(link, wrapped.items[i]);
  if (allows_duplicates)
    graft_link_allow_duplicates(link);
}

static void prepare(struct command *command, graft_link *link) {
  if (aliases.count && (command->link_options.flags & GRAFT_LINK_RELOADABLE))
    fail_misused("--defsym cannot be combined with reloading: an alias would keep the old code\n"
                 "  define the name in the source, as a function that calls the other");
  apply_to_references(command, link);
  for (size_t i = 0; i < aliases.count; i++)
    graft_link_add_alias(link, aliases.items[i].name, aliases.items[i].target,
                         (int64_t)aliases.items[i].addend);
}

static const struct option_spec options[] = {
    {"--wrap", NULL, "NAME", ALL_VERBS, note_wrapped,
     "send references to NAME to __wrap_NAME, and those to\n__real_NAME to NAME"},
    {"--defsym", NULL, "NAME=EXPR", ALL_VERBS, note_alias,
     "define NAME as a symbol, a number, or their sum"},
    {"--allow-multiple-definition", NULL, NULL, ALL_VERBS, allow_duplicates,
     "use a symbol's first definition; also -z muldefs"},
    {0},
};

const struct feature symbols_feature = {.title = "Symbols",
                                        .options = options,
                                        .prepare = prepare,
                                        .prepare_reload = apply_to_references};
