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
  const char *value;         /* if the word itself holds one */
  bool is_letter_with_value; /* as in "-lm" */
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
    *match = (struct match){option, name, NULL, false};
  else if (!is_letter && *rest == '=')
    *match = (struct match){option, name, rest + 1, false};
  else if (is_letter && option->value && !match->option)
    *match = (struct match){option, name, rest, true};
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

static option_filter *current_filter;

static bool passes_filter(struct command *command, struct parsed_option option) {
  return !current_filter || current_filter(command, &option);
}

/* These return how many words the option took. */
static size_t apply_match(struct command *command, struct match match, const char *next) {
  const struct option_spec *option = match.option;
  bool takes_next = option->value && !match.value;
  const char *value = takes_next ? next : match.value;
  if (!(option->verbs & command->verb))
    fail_misused("%s does not apply to 'graft %s'", match.name,
                 command->launched_as ? "run" : command->original_argv[1]);
  if (match.value && !option->value)
    fail_misused("%s takes no value", match.name);
  if (option->value && (!value || !*value))
    fail_misused("%s needs a value: %s %s", match.name, match.name, option->value);
  if (passes_filter(command, (struct parsed_option){match.name, value, .own = option}) &&
      option->apply)
    option->apply(command, value);
  return 1 + takes_next;
}

static size_t apply_foreign(struct command *command, const char *word, struct foreign_flag flag) {
  const struct flag_family *family = flag.family;
  if (family->refusal)
    fail_misused("%s%s%s is not supported\n  %s", word, flag.takes_next && flag.value ? " " : "",
                 flag.takes_next && flag.value ? flag.value : "", family->refusal);
  if (family->means)
    apply_match(command, find_option(family->means), flag.value);
  else if (passes_filter(command, (struct parsed_option){word, flag.value, .foreign = family}) &&
           family->apply)
    family->apply(command, word, flag.value);
  return 1 + flag.takes_next;
}

/* Whether one of graft's options is meant even though the tables of cc's and ld's flags might have
 * the word too. "-eh-frame-hdr" is no entry, but "-lto" is a library. To ld, -h is not for help.
 * To gold and mold, --threads needs no count. */
static bool is_certain(struct match match, struct word word, const char *next) {
  if (!match.option)
    return false;
  if (!match.value && strcmp(match.name, "--threads") == 0)
    return next && *next && !next[strspn(next, "0123456789")];
  if (match.is_letter_with_value)
    return word.text[1] == 'l' || word.text[1] == 'L';
  return !word.is_for_ld || strcmp(match.name, "-h") != 0;
}

static size_t apply_option(struct command *command, struct word word, const char *next) {
  struct match match = find_option(word.text);
  if (is_certain(match, word, next))
    return apply_match(command, match, next);
  struct foreign_flag flag = find_foreign_flag(word.text, word.is_for_ld, next);
  if (flag.family)
    return apply_foreign(command, word.text, flag);
  if (!match.option)
    fail_misused("unknown option '%s'\n  the program's own arguments go after '--'", word.text);
  return apply_match(command, match, next);
}

word_list parse_arguments(struct command *command, char **words, option_filter *filter) {
  struct command_line line = expand_command_line(words, command->has_ld_line);
  current_filter = filter;
  for (size_t i = 0; i < line.own.count;) {
    const char *word = line.own.items[i].text;
    if (word[0] == '-') {
      const char *next = i + 1 < line.own.count ? line.own.items[i + 1].text : NULL;
      i += apply_option(command, line.own.items[i], next);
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
