/* Makes the loaded libraries use a program's definitions, as if it had been their executable. */
#ifndef GRAFT_FEATURE_EXECUTABLE_PREEMPT_H
#define GRAFT_FEATURE_EXECUTABLE_PREEMPT_H

#include "runtime/glibc/patches.h"
#include "runtime/tls/tls.h"

/* Something that the program defines. */
struct program_symbol {
  const char *name;
  uint64_t address; /* of a thread-local, its offset in the program's area */
  uint32_t id;      /* below definition_count, and its own */
  bool is_thread_local;
  bool is_for_slots_only; /* later lookups still find the libraries' own */
};

/* Something of a library's that now has its address in the program: a copy of data, or a stub that
 * stands for a function. */
struct moved {
  const char *name;
  uint64_t original, address;
  uint64_t size;
  bool is_function, is_constant;
};

/* A library's definition, as it was before the program's took its place. */
struct displaced {
  const char *name;
  const Elf64_Dyn *object; /* its dynamic section */
  uint64_t by;
  uint64_t address;
  bool is_ifunc;
};

struct preemption {
  bool (*find)(void *context, const char *name, struct program_symbol *definition);
  void *context;
  uint32_t definition_count;
  const struct moved *moved; /* sorted by original */
  uint32_t moved_count;
  struct tls_area tls;    /* static, if a library refers to it */
  uint64_t tls_module_id; /* zero if it is not */

  struct patches patches;
  VECTOR(struct displaced) displaced;
};

/* Calls `visit` with each name that a loaded library would look up in its executable, perhaps many
 * times. It must not call the loader. */
void preempt_for_each_name(void (*visit)(void *context, const char *name), void *context);

/* Adds the patches for all that has moved, and for the definitions that some library names. */
bool preempt_plan_references(struct preemption *preemption);

/* Adds the patches that make the loader's later lookups of these names find the program's. */
bool preempt_plan_lookups(struct preemption *preemption, const struct program_symbol *definitions,
                          uint32_t count);

/* What is at an address in a loaded object. */
struct foreign_symbol {
  uint64_t size;
  bool is_found, is_function, is_constant, is_weak;
  bool is_protected; /* its library will go on using its own */
};

struct foreign_symbol preempt_describe(const char *name, uint64_t address);

#endif
