/* Which symbols a version script or a dynamic list makes global or local. The names of versions
 * mean nothing to a program that no library is linked against, and are dropped. */
#ifndef GRAFT_CLI_LINE_VERSION_SCRIPT_H
#define GRAFT_CLI_LINE_VERSION_SCRIPT_H

#include "support.h"

enum symbol_scope {
  SCOPE_UNLISTED,
  SCOPE_LOCAL,
  SCOPE_GLOBAL,
};

struct symbol_pattern {
  const char *text;
  bool is_cxx; /* it is matched against the demangled name */
  enum symbol_scope scope;
};

/* All zeros lists nothing. */
struct symbol_patterns {
  LIST(struct symbol_pattern) exact, wildcards;
  bool is_sorted, has_cxx;
};

static inline bool has_patterns(const struct symbol_patterns *patterns) {
  return patterns->exact.count || patterns->wildcards.count;
}

/* Adds the file's patterns. A dynamic list has the syntax of a script with one nameless version. */
void read_version_script(const char *path, struct symbol_patterns *patterns);

/* Adds a global pattern, which may have the shell's wildcards. */
void add_global_pattern(struct symbol_patterns *patterns, const char *text);

/* As in ld, an exact name beats a wildcard, which beats a lone "*"; among equals, global wins. */
enum symbol_scope scope_of(struct symbol_patterns *patterns, const char *symbol);

#endif
