/* The command line: options and inputs in any order, as with cc.
 *
 * This does not use getopt_long. glibc's getopt keeps the ordering mode of its first caller in
 * state that nothing can reset to "never called", and under `run` that state is the program's. */
#include "command.h"
#include "line/foreign_flags.h"
#include "response.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

struct match {
  const struct option_spec *option;
  const char *name;
  const char *value; /* if the word itself holds one */
};

uint64_t parse_number(const char *option, const char *text) {
  const char *digits = text + (*text == '-');
  bool is_hexadecimal = starts_with(digits, "0x") || starts_with(digits, "0X");
  char *end;
  errno = 0;
  uint64_t magnitude = strtoull(digits, &end, is_hexadecimal ? 16 : 10);
  if (!isdigit((unsigned char)*digits) || *end)
    fail_misused("%s needs a decimal or 0x hexadecimal number, not '%s'", option, text);
  if (errno || (digits != text && magnitude > (uint64_t)INT64_MAX + 1))
    fail_misused("%s: %s does not fit in 64 bits", option, text);
  return digits == text ? magnitude : -magnitude;
}

static const char *after_dashes(const char *word) {
  return word + (word[1] == '-' ? 2 : 1);
}

/* A whole name, as in "--entry" or "--entry=f", wins over a letter with its value, as in "-lm". As
 * with ld, a long name may have one dash or two, so "-export-dynamic" names no entry. */
static void try_name(struct match *match, const struct option_spec *option, const char *name,
                     const char *word) {
  if (!name)
    return;
  bool is_letter = strlen(name) == 2;
  const char *typed = is_letter ? word + 1 : after_dashes(word);
  if (!starts_with(typed, after_dashes(name)))
    return;
  const char *rest = typed + strlen(after_dashes(name));
  if (!*rest)
    *match = (struct match){option, name, NULL};
  else if (!is_letter && *rest == '=')
    *match = (struct match){option, name, rest + 1};
  else if (is_letter && option->value && !match->option)
    *match = (struct match){option, name, rest};
}

static struct match find_option(const char *word) {
  struct match match = {0};
  for (const struct feature *const *feature = features; *feature; feature++) {
    for (const struct option_spec *option = (*feature)->options; option && option->name; option++) {
      try_name(&match, option, option->name, word);
      try_name(&match, option, option->alias, word);
    }
  }
  return match;
}

/* These return how many words the option took. */
static size_t apply_match(struct command *command, struct match match, const char *next) {
  const struct option_spec *option = match.option;
  if (!(option->verbs & command->verb))
    fail_misused("%s does not apply to 'graft %s'", match.name, command->original_argv[1]);
  if (match.value && !option->value)
    fail_misused("%s takes no value", match.name);
  bool takes_next = option->value && !match.value;
  const char *value = takes_next ? next : match.value;
  if (option->value && (!value || !*value))
    fail_misused("%s needs a value: %s %s", match.name, match.name, option->value);
  if (option->apply)
    option->apply(command, value);
  return 1 + takes_next;
}

static size_t apply_option(struct command *command, const char *word, const char *next) {
  struct match match = find_option(word);
  if (match.option)
    return apply_match(command, match, next);
  bool takes_next = toolchain_flag_takes_next(word);
  if (takes_next && !next)
    fail_misused("%s needs a value", word);
  const char *own = translate_toolchain_flag(takes_next ? format_text("%s=%s", word, next) : word);
  if (own)
    apply_match(command, find_option(own), NULL);
  return 1 + takes_next;
}

word_list parse_arguments(struct command *command, char **words) {
  struct command_line line = expand_command_line(words);
  for (size_t i = 0; i < line.own.count;) {
    const char *word = line.own.items[i];
    if (word[0] == '-') {
      i += apply_option(command, word, i + 1 < line.own.count ? line.own.items[i + 1] : NULL);
      continue;
    }
    if (command->verb == VERB_WHY && !command->subject)
      command->subject = word;
    else
      note_input(word);
    i++;
  }
  if (line.program.count && command->verb != VERB_RUN)
    fail_misused("only 'graft run' takes arguments after '--'");
  return line.program;
}
