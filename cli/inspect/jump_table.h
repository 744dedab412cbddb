/* Recognises the tables behind a switch or a computed goto. Objects do not mark them. */
#ifndef GRAFT_CLI_INSPECT_JUMP_TABLE_H
#define GRAFT_CLI_INSPECT_JUMP_TABLE_H

#include "inspect/view.h"

typedef LIST(struct place) place_list;

/* Every place outside code that code refers to, in order. One table ends where the next begins. */
place_list find_table_starts(const struct view *view);

/* Where each entry of the table at `start` leads; empty if no table is there. */
place_list read_jump_table(const struct view *view, place_list starts, struct place start);

/* The same for a table in the code itself, as Mach-O has: it follows its function, and holds 32-bit
 * distances from its own start, with no edges. */
place_list read_inline_table(const struct view *view, struct place start, uint64_t function_start);

#endif
