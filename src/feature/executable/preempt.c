/* An executable comes first in every lookup that the dynamic loader makes. That is how a program's
 * operator new comes to serve libstdc++, and how its copy of `stdout` becomes the only one. A
 * program that arrives after the libraries gets the same effect by rewriting two things:
 *
 * - The results of the lookups that were made. Each is in a slot that a relocation points to.
 * - The libraries' own symbol tables, which answer the lookups still to come: for lazy binding, for
 *   dlsym and for libraries that are opened later.
 *
 * Calls from the object that contains graft are not rebound: it holds memory from libc's malloc,
 * which a program's own free must never be given. */
#include "feature/executable/preempt.h"

static bool contains_graft(const struct loaded *object) {
  return loaded_segment_at(object, (uintptr_t)contains_graft) != NULL;
}

/* The symbol that the loader looks up for this relocation, or NULL if there is no lookup. */
static const Elf64_Sym *looked_up(const struct loaded *object, const Elf64_Rela *relocation) {
  const Elf64_Sym *symbol = &object->symbols[ELF64_R_SYM(relocation->r_info)];
  bool binds_here = ELF64_ST_BIND(symbol->st_info) == STB_LOCAL ||
                    (symbol->st_shndx != SHN_UNDEF && ELF64_ST_VISIBILITY(symbol->st_other));
  return binds_here || ELF64_R_TYPE(relocation->r_info) == host_processor.relocations.copy ? NULL
                                                                                           : symbol;
}

/* ---- Names ---- */

struct name_walk {
  void (*visit)(void *context, const char *name);
  void *context;
};

static bool visit_names(const struct loaded *object, void *context) {
  const struct name_walk *walk = context;
  for (size_t table = 0; table < COUNT_OF(object->relocations) && !contains_graft(object);
       table++) {
    for (size_t i = 0; i < object->relocations[table].count; i++) {
      const Elf64_Sym *symbol = looked_up(object, &object->relocations[table].items[i]);
      if (symbol)
        walk->visit(walk->context, loaded_name(object, symbol));
    }
  }
  return true;
}

void preempt_for_each_name(void (*visit)(void *context, const char *name), void *context) {
  loaded_for_each(visit_names, &(struct name_walk){visit, context});
}

static bool visit_definitions(const struct loaded *object, void *context) {
  const struct name_walk *walk = context;
  uint32_t count = loaded_symbol_count(object);
  for (const Elf64_Sym *symbol = object->symbols; symbol < object->symbols + count; symbol++)
    if (symbol->st_shndx != SHN_UNDEF)
      walk->visit(walk->context, loaded_name(object, symbol));
  return true;
}

void preempt_for_each_definition(void (*visit)(void *context, const char *name), void *context) {
  loaded_for_each(visit_definitions, &(struct name_walk){visit, context});
}

/* ---- Slots ---- */

struct plan {
  struct preemption *preemption;
  VECTOR(struct program_symbol) referenced; /* by some library's slot */
  bool *is_referenced;                      /* by id */
  const struct program_symbol *lookups;
  uint32_t lookup_count;
  bool has_failed;
};

/* Data is matched by address alone, so that its aliases follow the copy too. A function must also
 * match by name, since unrelated functions may share an address. */
static const struct copied_import *find_copy(const struct preemption *preemption, uint64_t original,
                                             const char *name) {
  uint32_t low = 0;
  for (uint32_t high = preemption->copy_count; low < high;) {
    uint32_t middle = low + (high - low) / 2;
    if (preemption->copies[middle].original < original)
      low = middle + 1;
    else
      high = middle;
  }
  for (; low < preemption->copy_count && preemption->copies[low].original == original; low++)
    if (!preemption->copies[low].is_function || strcmp(preemption->copies[low].name, name) == 0)
      return &preemption->copies[low];
  return NULL;
}

static bool plan_thread_local_slot(struct preemption *preemption, const struct loaded *object,
                                   uint32_t type, const uint64_t *slot, uint64_t offset) {
  struct patches *patches = &preemption->patches;
  uint64_t fixed = (uint64_t)preemption->tls.tp_offset + offset;
  const struct dynamic_relocation_types *types = &host_processor.relocations;
  if (!preemption->tls_module_id)
    return true;
  if (type == types->tls_module)
    return patches_add(patches, object, slot, preemption->tls_module_id);
  if (type == types->tls_offset)
    return patches_add(patches, object, slot, offset);
  if (type == types->tls_tp_offset)
    return patches_add(patches, object, slot, fixed);
  if (type == types->tls_descriptor)
    return patches_add(patches, object, slot, tls_runtime().static_descriptor) &&
           patches_add(patches, object, slot + 1, fixed);
  return true;
}

static bool note_referenced(struct plan *plan, struct program_symbol definition) {
  if (plan->is_referenced[definition.id] || definition.is_for_slots_only)
    return true;
  plan->is_referenced[definition.id] = true;
  return VECTOR_PUSH(plan->preemption->patches.arena, &plan->referenced, definition);
}

/* Whether a variable and a function only happen to share a name, as in a program that has
 * `int read;`. ld does not let such a definition interpose a versioned symbol, and a call of a
 * variable could only crash. */
static bool is_accidental_match(const struct loaded *object, const Elf64_Sym *symbol,
                                const struct program_symbol *definition, bool is_called) {
  unsigned type = ELF64_ST_TYPE(symbol->st_info);
  if (definition->use == USE_DATA)
    return is_called || type == STT_FUNC || type == STT_GNU_IFUNC;
  return definition->use == USE_FUNCTION && type == STT_OBJECT &&
         loaded_has_version(object, symbol);
}

static bool plan_slot(struct plan *plan, const struct loaded *object, const Elf64_Rela *relocation,
                      bool keeps_functions) {
  struct preemption *preemption = plan->preemption;
  const Elf64_Sym *symbol = looked_up(object, relocation);
  if (!symbol)
    return true;
  const char *name = loaded_name(object, symbol);
  const void *slot = pointer_at(object->bias + relocation->r_offset);
  uint32_t type = ELF64_R_TYPE(relocation->r_info);
  const struct dynamic_relocation_types *types = &host_processor.relocations;
  bool has_addend = type != types->jump_slot || types->jump_slot_has_addend;
  uint64_t addend = has_addend ? (uint64_t)relocation->r_addend : 0;
  bool holds_address = type == types->absolute || type == types->global_data;

  const struct copied_import *import = holds_address && preemption->copy_count
                                           ? find_copy(preemption, load64(slot) - addend, name)
                                           : NULL;
  if (import)
    return (import->is_function && keeps_functions) ||
           patches_add(&preemption->patches, object, slot, import->address + addend);

  struct program_symbol definition;
  if (keeps_functions || !preemption->find(preemption->context, name, object, symbol, &definition))
    return true;
  if (is_accidental_match(object, symbol, &definition, type == types->jump_slot))
    return true;
  if (definition.is_thread_local)
    return plan_thread_local_slot(preemption, object, type, slot, definition.address + addend);
  if (!holds_address && type != types->jump_slot)
    return true;
  return note_referenced(plan, definition) &&
         patches_add(&preemption->patches, object, slot, definition.address + addend);
}

static bool plan_slots(const struct loaded *object, void *context) {
  struct plan *plan = context;
  bool keeps_functions = contains_graft(object);
  for (size_t table = 0; table < COUNT_OF(object->relocations); table++)
    for (size_t i = 0; i < object->relocations[table].count && !plan->has_failed; i++)
      plan->has_failed =
          !plan_slot(plan, object, &object->relocations[table].items[i], keeps_functions);
  return !plan->has_failed;
}

/* ---- Symbol tables ---- */

static bool is_ifunc(const Elf64_Sym *symbol) {
  return ELF64_ST_TYPE(symbol->st_info) == STT_GNU_IFUNC;
}

static bool redirect(struct preemption *preemption, const struct loaded *object,
                     const Elf64_Sym *symbol, uint64_t address) {
  uint64_t old = loaded_address(object, symbol);
  if (old == address || ELF64_ST_TYPE(symbol->st_info) == STT_TLS)
    return true;
  Elf64_Sym plain = *symbol;
  if (is_ifunc(symbol))
    plain.st_info = ELF64_ST_INFO(ELF64_ST_BIND(symbol->st_info), STT_FUNC);
  struct patches *patches = &preemption->patches;
  return patches_add(patches, object, symbol, load64(&plain)) &&
         patches_add(patches, object, &symbol->st_value, symbol->st_value + (address - old));
}

static bool redirect_definition(struct preemption *preemption, const struct loaded *object,
                                const struct program_symbol *definition) {
  const Elf64_Sym *symbol = NULL;
  while (!definition->is_thread_local && (symbol = loaded_find(object, definition->name, symbol))) {
    const char *version = definition->version ? loaded_version(object, symbol) : NULL;
    if (is_accidental_match(object, symbol, definition, false) ||
        (version && strcmp(version, definition->version) != 0))
      continue;
    struct interposed old = {definition->name, object->dynamic, definition->address,
                             loaded_address(object, symbol), is_ifunc(symbol)};
    if (old.address != old.replacement && loaded_is_default(object, symbol) &&
        !VECTOR_PUSH(preemption->patches.arena, &preemption->interposed, old))
      return false;
    if (!redirect(preemption, object, symbol, definition->address))
      return false;
  }
  return true;
}

static bool redirect_function(struct preemption *preemption, const struct loaded *object,
                              const struct copied_import *import) {
  const Elf64_Sym *symbol = NULL;
  while ((symbol = loaded_find(object, import->name, symbol))) {
    bool is_same = is_ifunc(symbol) ? loaded_is_default(object, symbol)
                                    : loaded_address(object, symbol) == import->original;
    if (is_same && !redirect(preemption, object, symbol, import->address))
      return false;
  }
  return true;
}

static bool redirect_data(struct preemption *preemption, const struct loaded *object) {
  uint32_t count = loaded_symbol_count(object);
  for (const Elf64_Sym *symbol = object->symbols; symbol < object->symbols + count; symbol++) {
    const struct copied_import *import = find_copy(preemption, loaded_address(object, symbol), "");
    if (import && symbol->st_shndx != SHN_UNDEF &&
        !redirect(preemption, object, symbol, import->address))
      return false;
  }
  return true;
}

static bool plan_copied_symbols(const struct loaded *object, void *context) {
  struct plan *plan = context;
  struct preemption *preemption = plan->preemption;
  bool has_copied_data = false;
  for (uint32_t i = 0; i < preemption->copy_count && !plan->has_failed; i++) {
    const struct copied_import *import = &preemption->copies[i];
    if (import->is_function)
      plan->has_failed = !redirect_function(preemption, object, import);
    else if (loaded_segment_at(object, import->original))
      has_copied_data = true;
  }
  if (has_copied_data && !plan->has_failed)
    plan->has_failed = !redirect_data(preemption, object);
  return !plan->has_failed;
}

static bool plan_lookups(const struct loaded *object, void *context) {
  struct plan *plan = context;
  for (uint32_t i = 0; i < plan->lookup_count && !plan->has_failed; i++)
    plan->has_failed = !redirect_definition(plan->preemption, object, &plan->lookups[i]);
  return !plan->has_failed;
}

bool preempt_plan_lookups(struct preemption *preemption, const struct program_symbol *definitions,
                          uint32_t count) {
  struct plan plan = {.preemption = preemption, .lookups = definitions, .lookup_count = count};
  if (count)
    loaded_for_each(plan_lookups, &plan);
  return !plan.has_failed;
}

bool preempt_plan_references(struct preemption *preemption) {
  struct plan plan = {.preemption = preemption};
  plan.is_referenced =
      arena_array(preemption->patches.arena, (size_t)preemption->definition_count + 1, 1, false);
  if (!plan.is_referenced)
    return false;
  loaded_for_each(plan_slots, &plan);
  if (preemption->copy_count && !plan.has_failed)
    loaded_for_each(plan_copied_symbols, &plan);
  return !plan.has_failed &&
         preempt_plan_lookups(preemption, plan.referenced.items, plan.referenced.count);
}

/* ---- Describing ---- */

struct description {
  const char *name;
  uint64_t address;
  struct library_symbol symbol;
};

static bool describe_if_here(const struct loaded *object, void *context) {
  struct description *wanted = context;
  const Elf64_Phdr *segment = loaded_segment_at(object, wanted->address);
  if (!segment)
    return true;
  const Elf64_Sym *symbol = loaded_find(object, wanted->name, NULL);
  while (symbol && loaded_address(object, symbol) != wanted->address)
    symbol = loaded_find(object, wanted->name, symbol);
  /* If the address is an ifunc's result, no symbol of that name has it. */
  bool is_code = symbol ? ELF64_ST_TYPE(symbol->st_info) != STT_OBJECT && (segment->p_flags & PF_X)
                        : segment->p_flags & PF_X;
  wanted->symbol = (struct library_symbol){
      .is_found = symbol || is_code,
      .size = symbol ? symbol->st_size : 0,
      .is_function = is_code,
      .is_constant = !(loaded_mapping_at(object, wanted->address).access & PAGES_WRITE),
      .is_weak = symbol && ELF64_ST_BIND(symbol->st_info) == STB_WEAK,
      .is_protected = symbol && ELF64_ST_VISIBILITY(symbol->st_other) == STV_PROTECTED};
  return false;
}

struct library_symbol preempt_describe(const char *name, uint64_t address) {
  struct description wanted = {.name = name, .address = address};
  loaded_for_each(describe_if_here, &wanted);
  return wanted.symbol;
}
