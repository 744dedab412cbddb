#include "line/foreign_flags.h"

#include <string.h>

/* `name` has `length` characters, of which the last may describe a value. */
static bool match_name(const char *name, size_t length, const char *text,
                       struct foreign_flag *flag) {
  char form = name[length - 1];
  if (strchr("=+?*", form))
    length--;
  else
    form = '\0';
  if (strncmp(name, text, length) != 0)
    return false;
  const char *rest = text + length;
  if (!*rest) {
    flag->takes_next = form == '=' || form == '+';
    return true;
  }
  if (form == '+' || form == '*')
    flag->value = rest;
  else if (form && *rest == '=')
    flag->value = rest + 1;
  return flag->value != NULL;
}

static struct foreign_flag find_in(const struct flag_family *family, const char *text) {
  for (; family->names; family++) {
    for (const char *name = family->names; *name; name += *name == ' ') {
      size_t length = strcspn(name, " ");
      struct foreign_flag flag = {.family = family};
      if (*name == *text && match_name(name, length, text, &flag))
        return flag;
      name += length;
    }
  }
  return (struct foreign_flag){0};
}

/* ld's long options have one dash or two. Its letters, which alone may have a value directly after
 * them, have one. */
static struct foreign_flag find_for_ld(const char *word) {
  bool has_two_dashes = word[1] == '-';
  const char *text = word + 1 + has_two_dashes;
  struct foreign_flag flag = find_in(ld_flags, text);
  bool is_letter = !text[0] || !text[1] || flag.value == text + 1;
  return has_two_dashes && is_letter ? (struct foreign_flag){0} : flag;
}

static struct foreign_flag find_keyword(const char *word, const char *next) {
  const char *keyword = word[2] ? word + 2 + (word[2] == '=') : next;
  if (!keyword)
    fail_misused("-z needs a value");
  struct foreign_flag flag = find_in(ld_z_keywords, keyword);
  if (!flag.family || flag.takes_next)
    fail_misused("unknown option '-z %s'", keyword);
  if (flag.family->refusal)
    flag.value = keyword;
  flag.takes_next = !word[2];
  return flag;
}

struct foreign_flag find_foreign_flag(const char *word, bool is_for_ld, const char *next) {
  if (word[1] == 'z')
    return find_keyword(word, next);
  /* A few names, such as -static and -x, mean one thing to the compiler and another to ld. */
  struct foreign_flag flag = is_for_ld ? find_for_ld(word) : find_in(compiler_flags, word + 1);
  if (!flag.family)
    flag = is_for_ld ? find_in(compiler_flags, word + 1) : find_for_ld(word);
  if (!flag.family)
    flag = find_in(compiler_flag_prefixes, word + 1);
  if (flag.takes_next && !next)
    fail_misused("%s needs a value", word);
  if (flag.takes_next)
    flag.value = next;
  return flag;
}
