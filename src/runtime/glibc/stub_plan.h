/* Stub libraries that have symbols and relocations, for glibc's loader to define and to resolve. */
#ifndef GRAFT_RUNTIME_GLIBC_STUB_PLAN_H
#define GRAFT_RUNTIME_GLIBC_STUB_PLAN_H

#include "runtime/stub_library.h"
#include "runtime/tls/tls.h"

struct stub_symbol {
  const char *name;
  uint64_t address; /* absolute, if it is defined */
  uint64_t size;
  uint8_t info; /* ELF's binding and type */
  bool is_defined;
};

/* A relocation, whose result the loader leaves in a stub_result. */
struct stub_relocation {
  uint32_t type;
  uint32_t symbol; /* counting from 1; zero means the stub itself */
};

/* A TLS descriptor fills both words, and any other relocation the first. */
struct stub_result {
  uint64_t words[2];
};

struct stub_plan {
  const char *const *needed;
  uint32_t needed_count;
  const struct stub_symbol *symbols;
  uint32_t symbol_count;
  const struct stub_relocation *relocations;
  uint32_t relocation_count;
  struct tls_image tls;            /* none if its size is zero */
  uint64_t tls_content_room;       /* the image in the library is at least this long */
  void (*first_constructor)(void); /* may be NULL; runs before those of the needed libraries */
};

struct stub {
  void *library; /* for library_close */
  const struct stub_result *results;
  uint8_t *tls_content; /* which threads copy as they start */
};

/* Writes the library and loads it with dlopen's `mode`. */
bool stub_plan_load(const struct stub_plan *plan, int mode, struct stub *stub, graft_error **error);

/* Writes the library without loading it, for another stub library to name as needed. */
bool stub_plan_save(const struct stub_plan *plan, struct stub_file *file, graft_error **error);

#endif
