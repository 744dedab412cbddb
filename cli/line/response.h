/* Words that stand for several: @file and -Wl,A,B. */
#ifndef GRAFT_CLI_RESPONSE_H
#define GRAFT_CLI_RESPONSE_H

#include "support.h"

struct command_line {
  word_list own;     /* expanded */
  word_list program; /* after "--", as they were */
  bool has_separator;
};

/* `words` ends with NULL. */
struct command_line expand_command_line(char **words);

#endif
