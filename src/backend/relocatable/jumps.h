/* Rewriting a function's jump tables for a kernel.
 *
 * The kernel takes one form: the code gets the address of a table in .jumptables, loads an 8-byte
 * entry from it, and passes that unchanged to a gotox. flow.c follows table addresses and entries
 * through the registers, and puts the tables that meet in one register into a group. A group whose
 * values go only that way is written in the kernel's form or, when lowering, with no table at all:
 * the load of an entry becomes a move, and the gotox compares the entry's offset.
 *
 * Any other use, such as storing or comparing a label, makes the group escape. Its tables then stay
 * in data, each label becomes a number that keeps its distances from the others, and the gotox
 * compares that number. */
#ifndef GRAFT_BACKEND_RELOCATABLE_JUMPS_H
#define GRAFT_BACKEND_RELOCATABLE_JUMPS_H

#include "backend/relocatable/output.h"

#define NO_LABEL UINT32_MAX

enum value_kind {
  VALUE_UNKNOWN,   /* nothing has flowed here yet */
  VALUE_PLAIN,     /* as it came from memory or a call, so possibly a label that escaped */
  VALUE_COMPUTED,  /* the result of arithmetic */
  VALUE_POINTER,   /* into the table `index` */
  VALUE_LABEL,     /* an entry of the table `index` */
  VALUE_CONSTANTS, /* a pointer into the constants that the lddw at `index` names */
  VALUE_ELEMENT,   /* what the load at `index` read from such constants */
};

struct value {
  uint32_t kind : 3;
  uint32_t index : 29;
};

/* The frame pointer's value is VALUE_UNKNOWN until the place turns out to be reachable. */
struct registers {
  struct value of[16];
};

struct table {
  uint32_t *labels; /* an instruction's index, or NO_LABEL for an entry that is never chosen */
  uint32_t count;
  uint32_t start;    /* in its block */
  bool is_in_data;   /* rather than in .jumptables */
  uint32_t number;   /* of its first byte, when all the function's tables are put end to end */
  graft_symbol copy; /* in the output's .jumptables, once it is made */

  /* A group is a union-find set, and a ring through `next`. Its root has the rest. */
  uint32_t parent, next;
  bool escapes, is_jumped_through;
  struct registers at_gotox;
  uint32_t live, visited_in_sweep;
  uint32_t trees[16]; /* by register: where the compares for this group start, plus one */
};

/* Table 0 holds the labels that may come from memory. */
enum {
  ESCAPED_LABELS = 0
};

/* What is known about one instruction. */
struct site {
  struct edge *edge;       /* or NULL */
  struct registers *entry; /* if a jump can lead here */
  /* What a lddw makes, the address of a load, or the register of a gotox. A gotox that takes an
   * index has a VALUE_POINTER to its table. */
  struct value value;
  /* The registers that are live before it. The high half also counts those that a call or an exit
   * may read. */
  uint32_t live;
  bool is_escaped_label;
};

struct function {
  struct output *output;
  graft_graph *graph;
  graft_block block;
  const struct instruction *code;
  uint32_t count;
  struct site *sites; /* with one for the end */
  VECTOR(struct table) tables;
  uint32_t first_number; /* of its first instruction, as an escaped label */
  uint64_t *budget;      /* the steps that the link has left */

  uint32_t sweep;
  bool has_changed;
  bool computes_with_labels;
  bool is_refused;
};

static inline bool takes_index(const struct site *site) {
  return site->edge && site->edge->kind == GRAFT_BPF_INDEX_TABLE;
}

/* ---- jump_tables.c ---- */

/* Notes a refusal. False only without memory. */
bool refuse_function(struct function *function, uint32_t pc, const char *why);

/* The instruction of this function that an edge leads to, or NO_LABEL. */
uint32_t label_of(const struct function *function, const struct edge *edge);

/* `pc`, or NO_LABEL if no instruction of the function starts there. */
uint32_t checked_label(const struct function *function, uint64_t pc);

/* ---- flow.c ---- */

bool analyze_flow(struct function *function);

void add_escaped_label(struct function *function, uint32_t pc);
struct table *group_of(struct function *function, uint32_t table);

/* The group that the gotox jumps through, or NULL. */
struct table *group_of_gotox(struct function *function, uint32_t pc);

/* The registers that may be needed at any of the group's labels. */
uint32_t live_after(struct function *function, struct table *group);

/* Where in the function a jump or a call leads, or NO_LABEL. */
uint32_t target_of(const struct function *function, uint32_t pc);

/* ---- rewrite.c ---- */

/* Replaces the function's code, and notes in output->moved where its instructions went. */
bool rewrite_function(struct function *function);

#endif
