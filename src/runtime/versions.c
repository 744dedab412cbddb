#include "runtime/versions.h"

enum {
  VERSION_INDEX_MASK = 0x7fff /* the top bit marks a version that is not the default */
};

/* glibc adds the load bias to some dynamic entries in place, and not to others. */
static const void *table_at(uint64_t bias, uint64_t address) {
  return pointer_at(address && address < bias ? address + bias : address);
}

static const void *advance(const void *record, uint32_t offset) {
  return offset ? (const char *)record + offset : NULL;
}

static const char *defined_version(const struct loaded *object, unsigned index) {
  const Elf64_Verdef *version = table_at(object->bias, loaded_value(object, DT_VERDEF));
  for (; version; version = advance(version, version->vd_next))
    if (version->vd_ndx == index)
      return object->strings + ((const Elf64_Verdaux *)advance(version, version->vd_aux))->vda_name;
  return NULL;
}

static const char *needed_version(const struct loaded *object, unsigned index) {
  const Elf64_Verneed *file = table_at(object->bias, loaded_value(object, DT_VERNEED));
  for (; file; file = advance(file, file->vn_next))
    for (const Elf64_Vernaux *version = advance(file, file->vn_aux); version;
         version = advance(version, version->vna_next))
      if ((version->vna_other & VERSION_INDEX_MASK) == index)
        return object->strings + version->vna_name;
  return NULL;
}

const char *loaded_version(const struct loaded *object, const Elf64_Sym *symbol) {
  if (!loaded_has_version(object, symbol))
    return NULL;
  unsigned index = object->versions[symbol - object->symbols] & VERSION_INDEX_MASK;
  const char *needed = needed_version(object, index);
  return needed ? needed : defined_version(object, index);
}

const char *loaded_version_hidden_by_base(const struct link_map *map, const char *name) {
  struct loaded object = {.bias = map->l_addr, .dynamic = map->l_ld};
  bool defines_versions = false;
  for (const Elf64_Dyn *entry = object.dynamic; entry->d_tag != DT_NULL; entry++) {
    const void *table = table_at(object.bias, entry->d_un.d_ptr);
    defines_versions |= entry->d_tag == DT_VERDEF;
    if (entry->d_tag == DT_SYMTAB)
      object.symbols = table;
    else if (entry->d_tag == DT_STRTAB)
      object.strings = table;
    else if (entry->d_tag == DT_GNU_HASH)
      object.gnu_hash = table;
    else if (entry->d_tag == DT_HASH)
      object.sysv_hash = table;
    else if (entry->d_tag == DT_VERSYM)
      object.versions = table;
  }
  const Elf64_Sym *versioned = NULL;
  bool has_base = false;
  for (const Elf64_Sym *symbol = NULL;
       defines_versions && (symbol = loaded_find(&object, name, symbol));) {
    if (!loaded_has_version(&object, symbol))
      has_base = true;
    else if (loaded_is_default(&object, symbol))
      versioned = symbol;
  }
  return has_base && versioned ? loaded_version(&object, versioned) : NULL;
}
