/* Disassembly in which edges and the targets of jump tables are named. */
#ifndef GRAFT_CLI_INSPECT_LISTING_H
#define GRAFT_CLI_INSPECT_LISTING_H

#include "inspect/jump_table.h"

/* Part of a block. */
struct range {
  graft_block block;
  uint64_t start, end;
};

struct line {
  uint64_t offset;
  uint32_t length;
  const char *text;
  const char *note;   /* what the instruction refers to, or NULL */
  place_list table;   /* on the first line that refers to a jump table, its targets */
  LIST(size_t) cases; /* the indices of the table entries that lead here */
};

typedef LIST(struct line) line_list;

/* `table_starts` is from find_table_starts. Empty unless the range is code. */
line_list disassemble(const struct view *view, place_list table_starts, struct range range);

/* "case 0, 3", or NULL. */
const char *cases_label(const struct line *line);

#endif
