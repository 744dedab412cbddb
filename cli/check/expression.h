/* The language of llvm-jitlink's `jitlink-check:` lines. This part allocates nothing and knows no
 * graph: it asks a check_scope about the link. */
#ifndef GRAFT_CLI_CHECK_EXPRESSION_H
#define GRAFT_CLI_CHECK_EXPRESSION_H

#include "support.h"

struct span {
  const char *start;
  int length;
};

enum query_kind {
  QUERY_SYMBOL,  /* name */
  QUERY_LOAD,    /* *{number}address */
  QUERY_NEXT_PC, /* next_pc(name + address) */
  QUERY_OPERAND, /* decode_operand(name + address, number) */
  QUERY_GOT,     /* got_addr(file, name) */
  QUERY_STUB,    /* stub_addr(file, name) */
  QUERY_SECTION, /* section_addr(file, name) */
};

struct query {
  enum query_kind kind;
  struct span file, name;
  uint64_t address, number;
};

struct check_scope {
  /* Returns NULL, or why there is no answer. */
  const char *(*answer)(struct check_scope *scope, const struct query *query, uint64_t *value);
};

struct verdict {
  uint64_t left, right;
  const char *error; /* NULL if both sides have a value */
  const char *error_at;
};

/* Evaluates both sides of "expression = expression". */
struct verdict evaluate_check(const char *text, struct check_scope *scope);

#endif
