/* The flags of GCC, clang and ld that are not options of graft's own. Each family is translated,
 * ignored or refused: compiler_flags.c and ld_flags.c have the tables. */
#ifndef GRAFT_CLI_LINE_FOREIGN_FLAGS_H
#define GRAFT_CLI_LINE_FOREIGN_FLAGS_H

#include "command.h"

/* A family with none of `means`, `apply` and `refusal` is ignored. That is right only if the
 * program behaves the same without the flag, or else fails to link. */
struct flag_family {
  /* Separated by spaces, and without the first dash. A last character may describe a value:
   *   name=   after an equals sign, or in the next word
   *   name+   directly after the name, or in the next word
   *   name?   optional, after an equals sign
   *   name*   any word that starts so */
  const char *names;
  const char *means; /* the option of graft's that gets the flag's value */
  void (*apply)(struct command *command, const char *flag, const char *value);
  const char *refusal;    /* what to do instead */
  bool needs_real_linker; /* `graft run` can do without it, but a build would miss its effect */
  bool is_not_gnu;        /* only gold, lld or mold has it */
};

/* Each ends with a family that has no names. The first that matches wins. */
extern const struct flag_family compiler_flags[];
extern const struct flag_family compiler_flag_prefixes[]; /* tried after ld's flags */
extern const struct flag_family ld_flags[];
extern const struct flag_family ld_z_keywords[];

struct foreign_flag {
  const struct flag_family *family; /* NULL if the flag is unknown */
  const char *value;                /* or NULL */
  bool takes_next;                  /* the value is the next word */
};

/* `is_for_ld` says that the word came through -Wl or -Xlinker. `next` may be NULL. */
struct foreign_flag find_foreign_flag(const char *word, bool is_for_ld, const char *next);

#endif
