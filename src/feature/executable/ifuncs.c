#include "feature/executable/ifuncs.h"

#include "os/host.h"

static bool is_ifunc(const Elf64_Sym *symbol) {
  return ELF64_ST_TYPE(symbol->st_info) == STT_GNU_IFUNC && symbol->st_shndx != SHN_UNDEF;
}

static bool is_indirect(const Elf64_Rela *relocation) {
  return ELF64_R_TYPE(relocation->r_info) == host_processor.relocations.indirect;
}

static size_t relocation_count(const struct loaded *library) {
  return library->relocations[0].count + library->relocations[1].count;
}

static const Elf64_Rela *relocation_at(const struct loaded *library, size_t index) {
  size_t first_count = library->relocations[0].count;
  return index < first_count ? &library->relocations[0].items[index]
                             : &library->relocations[1].items[index - first_count];
}

/* ---- Which libraries wait ---- */

static bool has_ifuncs(const struct loaded *library) {
  for (size_t i = 0; i < relocation_count(library); i++)
    if (is_indirect(relocation_at(library, i)))
      return true;
  for (uint32_t i = loaded_symbol_count(library); i--;)
    if (is_ifunc(&library->symbols[i]))
      return true;
  return false;
}

/* Sets the name to NULL once it is found. */
static bool look_for_definition(const struct loaded *object, void *context) {
  const char **name = context;
  if (loaded_find(object, *name, NULL))
    *name = NULL;
  return *name != NULL;
}

/* That is a weak function of the library's own, or a name that nothing loaded defines. */
static bool may_be_the_programs(const struct loaded *library, const Elf64_Sym *symbol) {
  if (symbol->st_shndx != SHN_UNDEF)
    return symbol->st_info == ELF64_ST_INFO(STB_WEAK, STT_FUNC);
  const char *name = loaded_name(library, symbol);
  if (!*name || loaded_has_version(library, symbol) || is_start_up_hook(name))
    return false;
  loaded_for_each(look_for_definition, (void *)&name);
  return name != NULL;
}

bool ifuncs_must_wait(const struct loaded *library) {
  if (!has_ifuncs(library))
    return false;
  for (size_t i = 0; i < relocation_count(library); i++)
    if (may_be_the_programs(library,
                            &library->symbols[ELF64_R_SYM(relocation_at(library, i)->r_info)]))
      return true;
  return false;
}

/* ---- Waiting ---- */

static void *resolve_to_null(void) {
  return NULL;
}

static bool plan_plain_symbols(struct patches *patches, const struct loaded *library) {
  for (uint32_t i = loaded_symbol_count(library); i--;) {
    const Elf64_Sym *symbol = &library->symbols[i];
    Elf64_Sym plain = *symbol;
    plain.st_info = ELF64_ST_INFO(ELF64_ST_BIND(symbol->st_info), STT_FUNC);
    if (is_ifunc(symbol) && !patches_add(patches, library, symbol, load64(&plain)))
      return false;
  }
  return true;
}

bool ifuncs_plan_silence(struct patches *patches, const struct loaded *library) {
  for (size_t i = 0; i < relocation_count(library); i++) {
    const Elf64_Rela *relocation = relocation_at(library, i);
    if (is_indirect(relocation) && !patches_add(patches, library, &relocation->r_addend,
                                                (uintptr_t)resolve_to_null - library->bias))
      return false;
  }
  return plan_plain_symbols(patches, library);
}

bool ifuncs_defer(struct deferred_ifuncs *deferred, const struct loaded *library) {
  struct patches patches = {.arena = deferred->patches.arena};
  return plan_plain_symbols(&patches, library) &&
         VECTOR_PUSH(patches.arena, &deferred->libraries, *library) &&
         patches_swap_and_keep(&patches, &deferred->patches);
}

bool ifuncs_is_resolver(const struct deferred_ifuncs *deferred, uint64_t address) {
  VECTOR_FOR_EACH (library, &deferred->libraries)
    VECTOR_FOR_EACH (patch, &deferred->patches.list)
      if (loaded_segment_at(library, patch->address) &&
          loaded_address(library, pointer_at(patch->address)) == address)
        return true;
  return false;
}

/* ---- Resolving ---- */

struct slot {
  struct loaded object;
  const void *place;
  uint64_t resolver, addend;
};

struct slot_search {
  const struct deferred_ifuncs *deferred;
  struct arena *arena;
  VECTOR(struct slot) slots;
  bool has_failed;
};

/* The resolver of the ifunc that a slot with `value` is bound to, or zero. The slot holds the
 * resolver itself, or else an early result or a lazy PLT entry in the ifunc's own library. */
static uint64_t resolver_for(const struct deferred_ifuncs *deferred, const char *name,
                             uint64_t value) {
  uint64_t resolver = 0;
  VECTOR_FOR_EACH (library, &deferred->libraries) {
    if (!loaded_segment_at(library, value))
      continue;
    for (const Elf64_Sym *symbol = NULL; (symbol = loaded_find(library, name, symbol));) {
      if (loaded_address(library, symbol) == value)
        return is_ifunc(symbol) ? value : 0;
      if (is_ifunc(symbol) && loaded_is_default(library, symbol))
        resolver = loaded_address(library, symbol);
    }
  }
  return resolver;
}

static bool is_waiting(const struct deferred_ifuncs *deferred, const struct loaded *object) {
  VECTOR_FOR_EACH (library, &deferred->libraries)
    if (library->dynamic == object->dynamic)
      return true;
  return false;
}

static bool collect_slots(const struct loaded *object, void *context) {
  const struct dynamic_relocation_types *types = &host_processor.relocations;
  struct slot_search *search = context;
  bool waits = is_waiting(search->deferred, object);
  for (size_t i = 0; i < relocation_count(object) && !search->has_failed; i++) {
    const Elf64_Rela *relocation = relocation_at(object, i);
    uint32_t type = ELF64_R_TYPE(relocation->r_info);
    struct slot slot = {*object, pointer_at(object->bias + relocation->r_offset),
                        .addend = type == types->absolute ? (uint64_t)relocation->r_addend : 0};
    const char *name = loaded_name(object, &object->symbols[ELF64_R_SYM(relocation->r_info)]);
    if (waits && is_indirect(relocation))
      slot.resolver = object->bias + (uint64_t)relocation->r_addend;
    else if (type == types->absolute || type == types->global_data || type == types->jump_slot)
      slot.resolver = resolver_for(search->deferred, name, load64(slot.place) - slot.addend);
    search->has_failed = slot.resolver && !VECTOR_PUSH(search->arena, &search->slots, slot);
  }
  return !search->has_failed;
}

bool ifuncs_resolve(const struct deferred_ifuncs *deferred, struct patches *results) {
  struct slot_search search = {.deferred = deferred, .arena = results->arena};
  if (deferred->libraries.count)
    loaded_for_each(collect_slots, &search);
  if (search.has_failed)
    return false;
  VECTOR_FOR_EACH (slot, &search.slots)
    if (!patches_add(results, &slot->object, slot->place,
                     host_call_ifunc_resolver(slot->resolver) + slot->addend))
      return false;
  return true;
}
