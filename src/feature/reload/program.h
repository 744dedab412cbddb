/* What a reloadable module remembers.
 *
 * The *program* is the module that the host holds, with all that reloads have added. Each object
 * that can be replaced is a *unit*. A reload links only the units that changed, into a child module
 * of its own: a *generation*. For everything else it uses the program's symbol table, which has a
 * *record* for each function, variable and global. So a reload costs the same however large the
 * program is.
 *
 * A record keeps one address for good:
 * - A function's is a stub, which jumps through a slot to the newest code.
 * - A variable's is where it was first linked. Later generations use that storage.
 * - An exported constant's or a vtable's is a writable copy, which each reload overwrites.
 *
 * Only a thread that has set `is_busy` changes any of this, and it takes the session's lock to
 * change the symbol table. plan.h lists the steps of a link. */
#ifndef GRAFT_FEATURE_RELOAD_PROGRAM_H
#define GRAFT_FEATURE_RELOAD_PROGRAM_H

#include "feature/reload/identity/evidence.h"
#include "feature/reload/reload.h"
#include "feature/reload/types/types.h"

enum record_kind {
  KIND_FIXED, /* cannot be replaced: it is a plain archive's, or the linker's own */
  KIND_FUNCTION,
  KIND_VARIABLE,
  KIND_CONSTANT,
};

/* Mach-O gives no sizes, and the distance to the next symbol may include padding. */
struct size_range {
  uint64_t least, most;
};

/* Ways in which old code may reach a function, other than by a unit's importing it. */
enum caller {
  CALLED_BY_POINTER = 1 << 0,
  CALLED_BY_MAIN = 1 << 1,
  CALLED_BY_MAIN_LOOP = 1 << 2, /* a loop that is presumed to be running; see callers.c */
};

struct record {
  /* A global's name, or a static's after its unit's number. See also families.c. */
  struct name_node node;
  struct list in_unit;
  struct unit *unit;         /* NULL if it is fixed */
  struct generation *source; /* that has its code, its content or its storage */
  uint64_t address;          /* of a thread-local, its offset in `tls` */
  uint64_t slot;             /* of a function */
  uint64_t room;             /* that its storage has */
  struct size_range size;
  struct tls_area tls;

  /* Of its latest definition; see fingerprints.c. */
  uint64_t fingerprint, outline, constructor_fingerprint;
  uint64_t declared_as; /* a hash of a variable's name and function in the source, or 0 */
  uint32_t type;        /* in unit->types, or 0 */

  /* The initial value that a variable was last given, as linked, and its fingerprint then. NULL
   * stands for zeros. */
  uint8_t *initial_value;
  uint64_t given_fingerprint;

  struct evidence *evidence; /* NULL unless it is in a family */
  struct record *next_in_family;

  uint32_t importers;  /* how many units, leaving out those that a reload in progress replaces */
  uint64_t matched_in; /* the serial of the last link that had a definition of it */
  uint16_t flags;      /* the symbol's */
  uint8_t kind;        /* a record_kind */
  uint8_t callers;     /* caller bits, from any version of the program */
  atomic_bool was_looked_up;
  bool is_removed; /* its unit no longer defines it */
  bool is_used_by_archive;
  bool is_constructed; /* its unit's initialisers refer to it */
  bool has_labels;     /* it is a function with labels whose addresses are taken */
  char text[];
};

struct record_array {
  struct record **items;
  size_t count;
};

/* An archive whose members are units. */
struct unit_archive {
  struct unit_archive *next;
  const char *name;
  const char *path; /* under which it is a fallback */
  struct list units;
  uint64_t linked_in; /* the serial of the last link that had it as an input */
};

/* A function of the first generation that running code calls without its stub. */
struct direct_callee {
  struct direct_callee *next;
  const char *name;
  uint64_t version;        /* a hash of its name and its code */
  bool may_be_unoptimised; /* so that, with DWARF, the call might have used the stub */
};

struct unit {
  struct name_node node; /* not in the map if it is an archive's second member of one name */
  struct unit *next_of_name;
  struct list in_program;
  struct list in_archive;
  struct unit_archive *archive; /* or NULL */
  struct list records;
  struct record_array imports; /* what it uses of other units */
  struct type_table *types;    /* NULL without DWARF */
  struct direct_callee *direct_callees;
  uint64_t content_hash;
  uint64_t input_flags;
  uint64_t seen_in;   /* the serial of the last link that was given it, changed or not */
  uint64_t linked_in; /* and of the last that replaced or removed it */
  uint32_t number;
  bool has_initialisers;
  bool is_removed;
  char name[];
};

struct generation {
  struct program *program;
  graft_module *module;
  struct list in_replaced;
  struct {
    uint64_t address, size;
  } ranges[POOL_COUNT];
  size_t live_records; /* whose source it is */
  bool is_pinned;      /* it holds something that has a permanent address */
  bool is_pointed_to;
};

struct program {
  struct generation first;
  struct list generations; /* the later ones' modules, oldest first, by their in_session */
  struct list replaced;    /* those that graft_reload_free_old may free */
  struct name_map records;
  struct name_map units_by_name;
  struct list units;
  struct unit_archive *archives;
  uint32_t unit_count;
  uint64_t serial;       /* counts attempts to link */
  uint64_t unique_count; /* counts the keys and identities that have been made up */
  uint64_t dso_handle;
  int argc; /* as its first constructors got them */
  char **argv;
  atomic_bool is_busy;

  struct arena arena; /* for what lasts as long as the program */
  /* Where a reload looks for symbols that the program has not needed so far. */
  VECTOR(void *) libraries;
  VECTOR(struct fallback) fallbacks;
};

static inline struct heap *program_heap(const struct program *program) {
  return &program->first.module->session->heap;
}

/* Gives the module a new program, of which it is the first generation. */
struct program *program_new(graft_module *module, graft_error **error);
struct generation *generation_new(struct program *program, graft_module *module,
                                  graft_error **error);

/* Lists the generation for freeing if nothing of the program is left in it. */
void generation_review(struct generation *generation);

/* Sets is_busy, if the module is a program that has started and is not busy. */
struct program *program_take(graft_module *module, graft_error **error);

/* A lasting copy of the path, made absolute since the program may change its directory. */
const char *program_keep_path(struct program *program, const char *path);

/* These find what has been removed too. */
struct record *program_find_record(const struct program *program, struct name key);
struct unit *program_find_unit(const struct program *program, const char *name);

/* New ones are not yet part of the program. */
struct record *record_new(struct program *program, struct name key, graft_error **error);
void record_free(struct program *program, struct record *record);
struct unit *unit_new(struct program *program, const char *name, graft_error **error);
void unit_free(struct program *program, struct unit *unit);
void record_array_free(struct program *program, struct record_array *array);

#endif
