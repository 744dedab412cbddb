/* What one link of a reloadable module works out, in its scratch memory.
 *
 * The first link and each reload take the same steps, as a pass over the resolved graph. The first
 * just finds the program's table empty. */
#ifndef GRAFT_FEATURE_RELOAD_PLAN_H
#define GRAFT_FEATURE_RELOAD_PLAN_H

#include "feature/reload/program.h"
#include "graph/arch_reload.h"
#include "graph/describe.h"

#include <graft/reload.h>

/* A unit's object in this link. */
struct unit_update {
  struct unit *unit;
  const char *name; /* the input's, which its object shares */
  graft_object object;
  struct record_array imports;
  bool is_new;
  bool is_optimised;
  bool is_from_gcc;
  bool has_initialisers;
};

enum status {
  STATUS_UNTRACKED,  /* it belongs to this generation alone */
  STATUS_NEW,        /* this generation gives it its permanent address */
  STATUS_KEPT,       /* it takes the address that its record has */
  STATUS_MIGRATED,   /* as new, but the host carries the value over */
  STATUS_OVERRIDDEN, /* it is weak, and the program has a better one */
};

/* A function, variable or constant that a update defines. */
struct definition {
  const char *name;
  struct unit_update *update;
  struct record *record; /* unless it is untracked */
  uint64_t offset;
  struct size_range size;
  uint64_t room;
  struct users users;
  graft_symbol symbol;
  graft_block block;
  graft_symbol permanent;                    /* its permanent address */
  graft_symbol content;                      /* a function's code, or a constant's new content */
  graft_symbol detour;                       /* a new function's slot, or a kept one's selector */
  uint32_t first_reference, reference_count; /* from a function */
  uint16_t flags;                            /* the symbol's */
  uint8_t kind;                              /* an record_kind */
  uint8_t status;
  bool calls_outside; /* a function that calls one which its compiler could not see */
  bool finds_got;     /* from its own address, as the large code model does */
  bool is_constructed;
};

/* An edge in a update. */
struct reference {
  struct edge_ref edge;
  uint32_t offset;         /* the edge's */
  graft_block block;       /* of a update, that the edge leads into; or GRAFT_NONE */
  int64_t destination;     /* in that block */
  struct definition *from; /* the function that has it, or NULL */
  struct definition *to;   /* that it names, or else that its destination lies in; or NULL */
  uint8_t use;             /* an operand_use */
  uint32_t instruction_end;
  bool is_decoded;
  uint8_t bias; /* from the field to the end of its instruction */
  bool is_by_name;
};

/* A block's definitions, which are in order of offset. */
struct run {
  uint32_t first, count;
};

/* A global of the link that no update defines. */
struct fixed_symbol {
  graft_symbol symbol;
  struct record *record;
};

struct plan {
  graft_link *link;
  graft_graph *graph;
  const struct arch_reload *processor;
  struct program *program;
  graft_reload_options options;
  bool is_reload;
  bool must_pin;
  bool has_initialisers_to_run;
  uint32_t new_unit_count;

  VECTOR(struct unit_update) updates;
  VECTOR(struct definition) definitions; /* by block and offset */
  VECTOR(struct reference) references;   /* by block and offset */
  VECTOR(struct fixed_symbol) fixed_symbols;
  VECTOR(struct record *) new_records; /* that are not in the table yet */
  VECTOR(struct record *) archive_imports;
  graft_symbol cutover;

  /* By index, for what the graph held when the pass began. */
  uint32_t block_count, symbol_count;
  struct unit_update **update_of_object;
  struct run *runs;
  struct definition **definition_of_symbol;
};

/* ---- The steps, in order ---- */

/* survey.c. Lists the definitions. */
bool survey_definitions(struct plan *plan);
/* references.c. Lists the references, with those that the assembler left no relocation for. */
bool survey_references(struct plan *plan);
/* match.c. Gives each definition its record and its status. */
bool match_definitions(struct plan *plan);
/* imports.c. Notes who uses what, and fails if a user would be left behind. */
bool check_imports(struct plan *plan);
/* initialisers.c. Disables those that have run before. */
bool select_initialisers(struct plan *plan);
/* variables.c. Points references at the variables and vtables that they mean. */
bool name_variables(struct plan *plan);
/* functions.c. Makes stubs, and points references at them. */
bool route_functions(struct plan *plan);
/* storage.c. Moves each definition's symbol to its permanent address. */
bool settle_storage(struct plan *plan);

/* ---- What they share ---- */

/* NULL for a block that is in no update. */
static inline struct unit_update *update_of_block(const struct plan *plan, graft_block block) {
  graft_object object = plan->graph->blocks.items[block].object;
  return object == GRAFT_NONE ? NULL : plan->update_of_object[object];
}

static inline struct definition *first_definition_in(const struct plan *plan, graft_block block) {
  return plan->definitions.items + plan->runs[block].first;
}

static inline struct definition *end_of_definitions_in(const struct plan *plan, graft_block block) {
  return first_definition_in(plan, block) + plan->runs[block].count;
}

/* The definition that covers the offset, or NULL. Of several aliases it is the first. */
struct definition *definition_at(const struct plan *plan, graft_block block, int64_t offset);

/* Whether this link replaces the unit that has the record. */
static inline bool is_being_replaced(const struct plan *plan, const struct record *record) {
  return record->unit && record->unit->linked_in == plan->program->serial;
}

/* Whether the definition uses storage or a stub that an earlier generation made. */
static inline bool is_inherited(const struct definition *definition) {
  return definition->status == STATUS_KEPT || definition->status == STATUS_OVERRIDDEN;
}

static inline bool is_guard_variable(const struct definition *definition) {
  return after_prefix(definition->name, "_ZGV") || strcmp(definition->name, "__tls_guard") == 0;
}

/* Before GCC 13, every file that includes <iostream> has one of these. */
static inline bool is_iostream_counter(const struct definition *definition) {
  return strcmp(definition->name, "_ZStL8__ioinit") == 0;
}

/* Vtables and type information, which objects point to. */
static inline bool is_class_table(const char *name) {
  const char *rest = after_prefix(name, "_ZT");
  return rest && *rest && strchr("VTCI", *rest);
}

/* Whether the function is one that a compiler writes to initialise C++ globals. */
bool is_generated_initialiser(const char *name);

/* Finds the record, or makes one that joins the table if the link succeeds. */
struct record *plan_record(struct plan *plan, struct name key);

/* Turns `symbol` into an import of the record. */
bool plan_bind(struct plan *plan, graft_symbol symbol, const struct record *record);

#endif
