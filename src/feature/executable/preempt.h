/* Makes the loaded libraries use a program's definitions, as if it had been their executable. */
#ifndef GRAFT_FEATURE_EXECUTABLE_PREEMPT_H
#define GRAFT_FEATURE_EXECUTABLE_PREEMPT_H

#include "runtime/glibc/patches.h"
#include "runtime/tls/tls.h"
#include "runtime/versions.h"

enum symbol_use {
  USE_UNKNOWN,
  USE_FUNCTION,
  USE_DATA,
};

/* A definition that the libraries may be bound to. */
struct program_symbol {
  const char *name;
  const char *version; /* or NULL */
  uint64_t address;    /* of a thread-local, its offset in the program's area */
  uint32_t id;         /* unique, and below definition_count */
  enum symbol_use use;
  bool is_thread_local;
  bool is_for_slots_only; /* the libraries' symbol tables are not redirected to it */
  bool is_section_bound;
};

/* A library's symbol whose address is now in the program: data with a copy relocation, or a
 * function with a canonical PLT entry. */
struct copied_import {
  const char *name;
  uint64_t original, address;
  uint64_t size;
  bool is_function, is_constant;
};

/* A library's definition, as it was before the program's interposed it. */
struct interposed {
  const char *name;
  const Elf64_Dyn *object; /* the library, by its dynamic section */
  uint64_t replacement;    /* the program's address */
  uint64_t address;
  bool is_ifunc;
};

struct preemption {
  /* Finds the definition for `reference`, the symbol of `object` that is called `name`. */
  bool (*find)(void *context, const char *name, const struct loaded *object,
               const Elf64_Sym *reference, struct program_symbol *definition);
  void *context;
  uint32_t definition_count;
  const struct copied_import *copies; /* sorted by original */
  uint32_t copy_count;
  struct tls_area tls;    /* static, if a library refers to it */
  uint64_t tls_module_id; /* zero if it is not */

  struct patches patches;
  VECTOR(struct interposed) interposed;
};

/* Calls `visit` with each name that a loaded library would look up in its executable, perhaps many
 * times. It must not call the loader. */
void preempt_for_each_name(void (*visit)(void *context, const char *name), void *context);

/* The same for each name that a loaded library defines. */
void preempt_for_each_definition(void (*visit)(void *context, const char *name), void *context);

/* Adds the patches for the copied imports, and for the definitions that some library refers to. */
bool preempt_plan_references(struct preemption *preemption);

/* Adds the patches that make the loader's later lookups of these names find the program's. */
bool preempt_plan_lookups(struct preemption *preemption, const struct program_symbol *definitions,
                          uint32_t count);

/* What is at an address in a loaded object. */
struct library_symbol {
  uint64_t size;
  bool is_found, is_function, is_constant, is_weak;
  bool is_protected; /* its library always uses its own definition, so it cannot be copied */
};

struct library_symbol preempt_describe(const char *name, uint64_t address);

#endif
