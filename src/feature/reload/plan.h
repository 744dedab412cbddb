/* What one link of a reloadable module works out, in its scratch memory.
 *
 * The first link and each reload take the same steps, as a pass over the resolved graph. The first
 * just finds the program's symbol table empty. */
#ifndef GRAFT_FEATURE_RELOAD_PLAN_H
#define GRAFT_FEATURE_RELOAD_PLAN_H

#include "feature/reload/hash.h"
#include "feature/reload/identity/numbering.h"
#include "feature/reload/program.h"
#include "graph/arch_reload.h"
#include "graph/describe.h"

#include <graft/reload.h>

/* What this link adds, replaces or removes of one unit. What it owns goes to the unit at the end.
 */
struct unit_update {
  struct unit *unit;
  const char *name;    /* an input's own pointer, which its object shares */
  graft_object object; /* GRAFT_NONE if the unit is being removed */
  uint64_t content_hash;
  struct record_array imports;
  struct type_table *types;
  line_table lines; /* empty without DWARF, or if the object is optimised */
  /* Variables that the DWARF declares, but that the optimiser left no storage; see declared_as. */
  VECTOR(uint64_t) optimised_out;
  const struct generation *old_labels; /* that has the unit's running tables of labels */
  uint32_t constructed_count;          /* of the variables that its initialisers construct */
  bool has_reported_constructors;
  bool is_removal;
  bool is_unlisted; /* the program does not have the unit yet */
  bool is_new;      /* that, or it had been removed */
  bool may_have_dwarf, has_dwarf;
  bool is_optimised;
  bool is_from_gcc, is_from_clang;
  bool has_initialisers;
};

/* What becomes of a definition. */
enum status {
  STATUS_UNTRACKED,  /* it has no record, and belongs to this generation alone */
  STATUS_NEW,        /* this generation gives it its permanent address */
  STATUS_KEPT,       /* it takes the address that its record has */
  STATUS_MIGRATED,   /* as new, but the host carries the value over */
  STATUS_OVERRIDDEN, /* it is weak, and the program has a strong one */
};

/* A function, variable or constant that a unit defines in this link. */
struct definition {
  const char *name;
  struct unit_update *update;
  struct record *record; /* unless it is untracked */
  uint64_t offset;       /* in its block */
  struct size_range size;
  uint64_t room;
  graft_symbol symbol;
  graft_block block;
  graft_symbol permanent; /* at its permanent address */
  graft_symbol content;   /* a function's code, or a copy of a constant or of an initial value */
  /* A new function's slot; or what a kept one's slot holds during the cutover. */
  graft_symbol redirection;
  uint32_t first_reference, reference_count; /* that it holds */
  uint32_t loops_start, loops_end;           /* a function's loops lie between these offsets */

  struct numbering numbering;
  uint64_t stem_hash;
  uint64_t fingerprint, outline, constructor_fingerprint;
  struct evidence *evidence; /* NULL unless it is in a family */
  struct lambda *lambda;     /* NULL unless it is code or a table with a numbered name */
  struct definition *guard, *guarded;

  /* From the DWARF. */
  uint64_t scope; /* a hash of the name of a static's function */
  uint64_t declared_as;
  uint64_t lambda_variable; /* see CLUE_VARIABLE */
  uint64_t piece, encoding;
  const struct record *old_piece; /* any of the same variable, if this is a piece */
  uint32_t type;                  /* in update->types, or 0 */

  uint8_t *initial_value; /* of a new variable, in the program's arena */
  uint32_t event;         /* that says its initialiser was applied */
  const char *change;     /* why it is migrated, if its size is the same */
  uint16_t flags;         /* the symbol's */
  uint8_t kind;           /* a record_kind */
  uint8_t status;
  uint8_t callers;    /* caller bits, from this link */
  bool calls_outside; /* a function that calls one which its compiler could not see */
  bool finds_got;     /* from its own address, as the large code model does */
  bool has_namesakes; /* a static whose stem another in this link has */
  bool may_be_running;
  bool is_called_directly; /* by running code, and not through its stub */
  bool takes_labels;       /* a function that takes their addresses in its own code */
  bool has_labels;         /* that, or some table has them */
  bool holds_labels;       /* it is a table of them */
  bool is_constructed;
  bool applies_initialiser; /* a kept variable, which is to get its new initial value */
};

/* An edge in a unit. */
struct reference {
  struct edge_ref edge;
  uint32_t offset;           /* the edge's */
  graft_block block;         /* of a unit, that the edge leads into; or GRAFT_NONE */
  int64_t destination;       /* in that block */
  struct definition *holder; /* that has the edge, or NULL */
  struct definition *from;   /* the same if that is a function, and otherwise NULL */
  struct definition *to;     /* that it names, or else that its destination lies in; or NULL */
  uint32_t instruction_end;
  uint8_t use; /* an operand_use */
  uint8_t bias;
  bool is_decoded; /* the three above are known */
  bool is_by_name;

  /* From fingerprints.c, for the holders that need them. */
  uint64_t token; /* its target, and the immediate operands since the reference before */
  uint64_t line_clue, vicinity_clue;
  bool follows_indirect_call;
};

/* A block's definitions, which are in order of offset. */
struct run {
  uint32_t first, count;
};

/* A global of the link that no unit defines. */
struct fixed_symbol {
  graft_symbol symbol;
  struct record *record;
};

/* The members that a family will have. */
struct family_update {
  struct record *head;
  struct record **members;
  uint32_t count;
};

struct plan {
  graft_link *link;
  graft_graph *graph;
  const struct arch_reload *processor;
  struct program *program;
  graft_reload_options options;
  uint64_t flags; /* graft_reload_flag bits */
  graft_reload_reporter report;
  void *report_context;
  bool is_reload;
  bool must_pin;
  bool has_initialisers_to_run;
  uint32_t new_unit_count;

  VECTOR(struct unit_update) updates;
  VECTOR(struct definition) definitions; /* by block and offset */
  VECTOR(struct reference) references;   /* by block and offset */
  VECTOR(struct fixed_symbol) fixed_symbols;
  VECTOR(struct family_update) families;
  VECTOR(struct record *) new_records; /* that are not in the symbol table yet */
  VECTOR(struct record *) archive_imports;
  VECTOR(struct record *)
  pointed_to; /* functions of other units, whose addresses this link takes */
  VECTOR(graft_reload_event) events;
  const struct definition *unclear_piece;
  graft_symbol cutover;

  /* By index, for what the graph held when the pass began. */
  uint32_t block_count, symbol_count;
  struct unit_update **update_of_object;
  struct run *runs;
  struct definition **definition_of_symbol;
};

/* ---- The steps, in order ---- */

/* units.c. Before the inputs are read, keeps only those that need linking. */
bool select_inputs(struct plan *plan);
/* units.c. Finds each update's object, and makes updates for members pulled from archives. */
bool find_unit_objects(struct plan *plan);
/* survey.c. Lists the definitions. */
bool survey_definitions(struct plan *plan);
/* references.c. Lists the references, with those that the assembler left no relocation for. */
bool survey_references(struct plan *plan);
/* debug_info.c. Adds what the DWARF says of each definition. */
bool read_debug_info(struct plan *plan);
/* identity/fingerprints.c. Hashes code and initial values, and the places where statics are used.
 */
bool take_fingerprints(struct plan *plan);
/* callers.c. Notes which functions old code could go on calling. */
bool find_callers(struct plan *plan);
/* match.c. Gives each definition its record and its status. */
bool match_definitions(struct plan *plan);
/* types/compatibility.c. Fails if kept state, or old code, would meet a type that has changed. */
bool check_types(struct plan *plan);
/* identity/lost_values.c. Fails if a variable that is still in the source would start afresh. */
bool check_lost_values(struct plan *plan);
/* labels.c. Keeps the addresses of labels with the code that they belong to. */
bool check_labels(struct plan *plan);
/* imports.c. Notes who uses what, and fails if a user would be left behind. */
bool check_imports(struct plan *plan);
/* initialisers.c. Disables those that have run before. */
bool select_initialisers(struct plan *plan);
/* identity/families.c. Fails if a static may be another field of a split struct than it was. */
bool check_pieces(struct plan *plan);
/* values.c. Finds the variables whose initial values have changed. */
bool compare_initial_values(struct plan *plan);
/* stale_calls.c. Finds the changed functions whose old code a running function goes on calling. */
bool check_stale_calls(struct plan *plan);
/* variables.c. Points references at the variables and vtables that they mean. */
bool name_variables(struct plan *plan);
/* functions.c. Makes stubs, and points references at them. */
bool route_functions(struct plan *plan);
/* storage.c. Moves each definition's symbol to its permanent address. */
bool settle_storage(struct plan *plan);

/* Then the link goes on as any other, and commit.c makes its result the running program. */

/* ---- For match.c ---- */

/* identity/evidence.c. Groups the definitions that belong to each lambda. */
bool group_lambdas(struct plan *plan);
/* identity/evidence.c. Fills in each one's evidence. Lambdas that enclose them must have been
 * matched. */
void gather_evidence(struct plan *plan, struct definition **members, uint32_t count);
/* identity/evidence.c. The definition has been found to continue something with that identity. */
void inherit_identity(struct definition *definition, uint64_t identity);
/* identity/evidence.c. Zero if it belongs to no lambda. */
uint64_t identity_of_lambda(const struct definition *definition);
/* identity/families.c. Matches the definitions that their names do not identify. */
bool match_families(struct plan *plan, struct definition **members, uint32_t count);
/* match.c. Gives the definition that record, which may be NULL after a failure, and a status. */
bool assign_record(struct plan *plan, struct definition *definition, struct record *record);

/* ---- For commit.c ---- */

/* values.c. Keeps copies of initial values. Call it before any constructor runs. */
bool remember_initial_values(struct plan *plan);
/* values.c. Cannot fail. */
void apply_initial_values(struct plan *plan);
/* types/compatibility.c. Starts an error that says why the variable must be migrated. */
void describe_migration(struct plan *plan, const struct definition *variable);
/* units.c. Call it with the lock held. */
void commit_units(struct plan *plan);
/* units.c. The link ends, however far it came. */
void end_units(struct plan *plan);

/* ---- What they share ---- */

/* NULL for a block that is in no unit. */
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

/* The first of the definition's aliases, which alone has been scanned for references. */
static inline struct definition *first_alias(const struct plan *plan,
                                             const struct definition *definition) {
  return definition_at(plan, definition->block, (int64_t)definition->offset);
}

#define FOR_EACH_REFERENCE_IN(item, plan, holder)                                                  \
  for (struct reference *item = (plan)->references.items + (holder)->first_reference,              \
                        *item##_end = item + (holder)->reference_count;                            \
       item != item##_end; item++)

static inline bool is_branch(const struct reference *reference) {
  return reference->use == USE_CALL || reference->use == USE_JUMP;
}

/* Whether the reference only describes code, as unwind records and jump tables do. */
bool is_about_the_code(const struct plan *plan, const struct reference *reference);

/* Whether a call may go through the callee's stub. `caller` may be NULL. */
bool may_call_newer_code(const struct plan *plan, const struct definition *caller,
                         const struct definition *callee);

bool is_main(const struct plan *plan, const struct definition *function);

/* For one that take_fingerprints had no reason to look at. */
void fingerprint_function(const struct plan *plan, struct definition *function);

/* The name of what it leads to; never NULL. */
const char *target_name(const struct plan *plan, const struct reference *reference);

/* Whether this link replaces or removes the unit that has the record. */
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

/* Finds the record, or makes one that joins the symbol table if the link succeeds. */
struct record *plan_record(struct plan *plan, struct name key);

/* The key "UNIT PREFIXNAME", in the link's arena. Its text is NULL on failure. */
struct name unit_key(struct plan *plan, uint32_t unit, const char *prefix, const char *name);

/* Turns `symbol` into an import of the record. */
bool plan_bind(struct plan *plan, graft_symbol symbol, const struct record *record);

/* Notes something for the host to hear of if the reload succeeds. `symbol` may be NULL. */
bool plan_event(struct plan *plan, graft_reload_event_kind kind, const char *object,
                const char *symbol);

/* Who would go on using the record's address among the units and archives, or NULL. */
const char *find_importer(const struct plan *plan, const struct record *record);
bool has_importer(const struct record *record);

/* For messages: its name, less a number that the source does not have. */
const char *source_name(const struct definition *definition);

/* Whether the variable still holds its initial value. */
bool is_unmodified(const struct record *variable);

/* Refuses the reload as incompatible. The message starts with the definition's object. */
#define REFUSE(plan, definition, ...)                                                              \
  graph_fail_in((plan)->graph, GRAFT_ERROR_INCOMPATIBLE, (definition)->update->object, __VA_ARGS__)

/* Ends an error with the advice to compile with DWARF that graft can read. */
bool hint_debug_info(struct plan *plan, const struct unit_update *update);

#endif
