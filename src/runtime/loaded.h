/* The dynamic tables of the executable and the shared libraries that glibc has loaded. The loader
 * has already relied on them, so they are trusted. */
#ifndef GRAFT_RUNTIME_LOADED_H
#define GRAFT_RUNTIME_LOADED_H

#include "base/arena.h"
#include "os/pages.h"

#include <link.h>

static inline void *pointer_at(uint64_t address) {
  return (void *)(uintptr_t)address; // NOLINT(performance-no-int-to-ptr)
}

struct relocations {
  const Elf64_Rela *items;
  size_t count;
};

struct loaded {
  const char *path; /* empty for the executable */
  uint64_t bias;
  const Elf64_Phdr *segments;
  uint32_t segment_count;
  uint64_t tls_module_id; /* zero if it has no thread-locals */
  const Elf64_Dyn *dynamic;
  const Elf64_Sym *symbols;
  const char *strings;
  const uint32_t *gnu_hash, *sysv_hash; /* either may be NULL */
  const uint16_t *versions;             /* may be NULL */
  struct relocations relocations[2];    /* of data, without the relative ones, and of the PLT */
};

/* Calls `visit` for each object in load order, until it returns false. No library is unloaded
 * meanwhile, and `visit` must not call the loader. */
void loaded_for_each(bool (*visit)(const struct loaded *object, void *context), void *context);

/* The record of the object that holds `address`, in the list that starts with `first`, or NULL. */
const struct link_map *loaded_map_at(const struct link_map *first, const void *address);

/* The entry with that tag, or NULL. */
const Elf64_Dyn *loaded_entry(const struct loaded *object, int64_t tag);

/* That entry's value, or zero. */
uint64_t loaded_value(const struct loaded *object, int64_t tag);

/* The PT_LOAD that holds `address`, or NULL. */
const Elf64_Phdr *loaded_segment_at(const struct loaded *object, uint64_t address);

struct mapping {
  uint64_t start, end;
  enum page_access access;
};

/* The pages that share the protection of an address in the object, once that is relocated. */
struct mapping loaded_mapping_at(const struct loaded *object, uint64_t address);

/* Raises a size and an alignment by what the object's thread-locals would need. */
void loaded_add_tls_room(const struct loaded *object, uint64_t *size, uint64_t *alignment);

uint32_t loaded_symbol_count(const struct loaded *object);

static inline const char *loaded_name(const struct loaded *object, const Elf64_Sym *symbol) {
  return object->strings + symbol->st_name;
}

static inline uint64_t loaded_address(const struct loaded *object, const Elf64_Sym *symbol) {
  return symbol->st_value + (symbol->st_shndx == SHN_ABS ? 0 : object->bias);
}

static inline bool loaded_has_version(const struct loaded *object, const Elf64_Sym *symbol) {
  /* The top bit only says that the version is not the default. */
  return object->versions && (object->versions[symbol - object->symbols] & 0x7fff) > VER_NDX_GLOBAL;
}

/* A quick test, with few false alarms, of whether `other` defines the name of one of the object's
 * definitions too. */
bool loaded_may_both_define(const struct loaded *object, uint32_t index,
                            const struct loaded *other);

/* The same test of one name, which has no version, in the library of `map`. */
bool loaded_may_define(const struct link_map *map, const char *name);

/* Whether a reference that names no version can bind to this definition. */
bool loaded_is_default(const struct loaded *object, const Elf64_Sym *symbol);

/* The object's definitions of `name`, one for each version: the first if `previous` is NULL, and
 * otherwise the next. NULL when there are no more. */
const Elf64_Sym *loaded_find(const struct loaded *object, const char *name,
                             const Elf64_Sym *previous);

/* The hash of a DT_GNU_HASH table. */
uint32_t gnu_hash(const char *name);

#endif
