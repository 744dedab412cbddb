/* What a reloadable module remembers.
 *
 * A *program* is the module that the host holds, with all that reloads have added. Each of its
 * replaceable objects is a *unit*. A reload links only the units that changed, into an internal
 * module of its own: a *generation*. The program's table of *items* stands in for the rest, so a
 * reload costs the same however large the program is.
 *
 * A record keeps one address for good:
 * - A function's is a stub, which jumps through a slot to the newest code.
 * - A variable's is where it was first linked. Later generations use that storage.
 * - An exported constant's or a vtable's is a writable copy, which each reload overwrites.
 *
 * Only a thread that has set `is_busy` changes any of this, and it takes the session's lock to
 * change the table. */
#ifndef GRAFT_FEATURE_RELOAD_PROGRAM_H
#define GRAFT_FEATURE_RELOAD_PROGRAM_H

#include "feature/reload/reload.h"

enum record_kind {
  KIND_FIXED, /* cannot be replaced: it is an archive's, or the linker's own */
  KIND_FUNCTION,
  KIND_VARIABLE,
  KIND_CONSTANT,
};

/* The hashed names of the first few functions that use a static. */
struct users {
  uint32_t count;
  uint32_t hashes[7];
};

/* Mach-O records no sizes, and the distance to the next symbol may include padding. */
struct size_range {
  uint64_t least, most;
};

struct record {
  struct name_node node; /* a global's name, or a key that starts with the unit's number */
  struct list in_unit;
  struct unit *unit;         /* NULL if it is fixed */
  struct generation *source; /* that has its code, its content or its storage */
  uint64_t address;          /* of a thread-local, its offset in `tls` */
  uint64_t slot;             /* of a function */
  uint64_t room;             /* that its storage has */
  struct size_range size;
  struct tls_area tls;
  struct users users;
  uint64_t matched_in; /* the serial of the last link that had a definition of it */
  uint16_t flags;      /* the symbol's */
  uint8_t kind;
  bool is_removed; /* its unit no longer defines it */
  bool is_used_by_archive;
  bool is_constructed; /* its unit's initialisers refer to it */
  char text[];
};

struct record_array {
  struct record **items;
  size_t count;
};

struct unit {
  struct name_node node;
  struct list in_program;
  struct list records;
  struct record_array imports; /* what it uses of other units */
  uint64_t input_flags;
  uint64_t linked_in; /* the serial of the last link that had it as an input */
  uint32_t number;
  bool has_initialisers;
  char name[];
};

struct generation {
  struct program *program;
  graft_module *module;
  struct {
    uint64_t address, size;
  } ranges[POOL_COUNT];
  size_t live_records;
  bool is_pinned; /* it holds something that has a permanent address */
  bool is_pointed_to;
};

struct program {
  struct generation first;
  struct list generations; /* the later ones' modules, oldest first, by their in_session */
  struct name_map records;
  struct name_map units_by_name;
  struct list units;
  uint64_t serial; /* counts attempts to link */
  uint64_t dso_handle;
  atomic_bool is_busy;

  /* Where a reload looks for symbols that the program has not needed so far. */
  struct arena arena;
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

/* Sets is_busy, if the module is a program that has started and is not busy. */
struct program *program_take(graft_module *module, graft_error **error);

/* These find removed items too. */
struct record *program_find_record(const struct program *program, struct name key);
struct unit *program_find_unit(const struct program *program, const char *name);

/* New ones are not yet update of the program. */
struct record *record_new(struct program *program, struct name key, graft_error **error);
void record_free(struct program *program, struct record *record);
struct unit *unit_new(struct program *program, const char *name, graft_error **error);
void unit_free(struct program *program, struct unit *unit);
void record_array_free(struct program *program, struct record_array *array);

#endif
