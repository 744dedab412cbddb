/* Words that stand for several: @file and -Wl,A,B. */
#ifndef GRAFT_CLI_RESPONSE_H
#define GRAFT_CLI_RESPONSE_H

#include "support.h"

struct word {
  char *text;
  bool is_for_ld; /* it came through -Wl or -Xlinker */
};

struct command_line {
  LIST(struct word) own; /* expanded */
  word_list program;     /* after "--", as they were */

  /* Where the expansion has got to. */
  bool has_separator, follows_xlinker, is_for_ld;
};

/* `words` ends with NULL. `is_for_ld` says that they are all ld's. */
struct command_line expand_command_line(char **words, bool is_for_ld);

/* Splits text as a response file is split, into words that end with NULL. `path` is for messages.
 */
char **split_words(const char *text, const char *path);

#endif
