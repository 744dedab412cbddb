/* A response file follows GCC's rules: white space separates words, single or double quotes keep it
 * in a word, and a backslash makes the next character literal. */
#include "response.h"

#include "report.h"

#include <ctype.h>
#include <string.h>

enum {
  MAX_RESPONSE_DEPTH = 16,
  MAX_RESPONSE_FILES = 4096,
};

/* The length of the backslash and line end at `at`, which join two lines; or 0. */
static size_t continuation_length(const char *at) {
  if (starts_with(at, "\\\r\n"))
    return 3;
  return starts_with(at, "\\\n") ? 2 : 0;
}

/* Copies the word at `at` to *out, and returns its end; or NULL if a quote stays open. */
static const char *unquote_word(const char *at, char **out) {
  char quote = 0;
  while (*at && (quote || !isspace((unsigned char)*at))) {
    if (continuation_length(at)) {
      at += continuation_length(at);
    } else if (*at == '\\' && at[1]) {
      *(*out)++ = at[1];
      at += 2;
    } else if (*at == quote) {
      quote = 0;
      at++;
    } else if (!quote && (*at == '"' || *at == '\'')) {
      quote = *at++;
    } else {
      *(*out)++ = *at++;
    }
  }
  *(*out)++ = '\0';
  return quote ? NULL : at;
}

char **split_words(const char *text, const char *path) {
  char *out = allocate(strlen(text) + 1, 1);
  word_list words = {0};
  for (const char *at = text; *at;) {
    if (isspace((unsigned char)*at) || continuation_length(at)) {
      at++;
      continue;
    }
    LIST_ADD(&words, out);
    const char *end = unquote_word(at, &out);
    if (!end)
      fail("%s:%u: a quote is never closed\n  write \\' or \\\" for one that is part of a name",
           path, line_number(text, at));
    at = end;
  }
  LIST_ADD(&words, NULL);
  return words.items;
}

static void add_word(struct command_line *line, char *word) {
  bool follows_xlinker = line->follows_xlinker;
  line->follows_xlinker = false;
  if (line->has_separator) {
    LIST_ADD(&line->program, word);
  } else if (strcmp(word, "--") == 0) {
    line->has_separator = true;
  } else if (starts_with(word, "-Wl,")) {
    char *rest = format_text("%s", word + strlen("-Wl,"));
    for (char *piece; (piece = strsep(&rest, ","));)
      if (*piece)
        LIST_ADD(&line->own, (struct word){piece, true});
  } else if (strcmp(word, "-Xlinker") == 0 || strcmp(word, "--for-linker") == 0) {
    line->follows_xlinker = true;
  } else {
    LIST_ADD(&line->own, (struct word){word, follows_xlinker || line->is_for_ld});
  }
}

struct command_line expand_command_line(char **words, bool is_for_ld) {
  struct command_line line = {0};
  char **unread[MAX_RESPONSE_DEPTH + 1] = {words};
  bool is_ld_file[MAX_RESPONSE_DEPTH + 1] = {is_for_ld};
  unsigned files = 0;
  for (int depth = 0; depth >= 0;) {
    char *word = *unread[depth]++;
    line.is_for_ld = is_ld_file[depth];
    if (word && !line.has_separator && starts_with(word, "-Wl,@")) {
      word += strlen("-Wl,");
      line.is_for_ld = true;
    }
    if (!word) {
      depth--;
    } else if (word[0] != '@' || line.has_separator) {
      add_word(&line, word);
    } else if (depth == MAX_RESPONSE_DEPTH) {
      fail("%s: response files nest more than %d deep\n  does one name itself?", word + 1,
           MAX_RESPONSE_DEPTH);
    } else if (++files > MAX_RESPONSE_FILES) {
      fail("%s: there are more than %d response files", word + 1, MAX_RESPONSE_FILES);
    } else {
      unread[++depth] = split_words(read_text_file(word + 1), word + 1);
      is_ld_file[depth] = line.is_for_ld || line.follows_xlinker;
      line.follows_xlinker = false;
    }
  }
  return line;
}
