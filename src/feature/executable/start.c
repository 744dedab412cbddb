/* The start of an executable: the moment at which the loaded libraries are bound to it. */
#include "backend/native/thread_locals.h"
#include "feature/executable/state.h"
#include "session/scope.h"

#include <dlfcn.h>
#include <stdio.h>

const struct program_symbol *executable_extra(const struct executable *executable,
                                              struct name name) {
  uint32_t index = names_find(&executable->extra_names, name);
  return index == GRAFT_NONE ? NULL : &executable->extra_symbols.items[index];
}

static bool find_extra(const struct executable *executable, struct name name,
                       struct program_symbol *symbol) {
  const struct program_symbol *extra = executable_extra(executable, name);
  if (!extra)
    return false;
  *symbol = *extra;
  symbol->id += executable->exports->count;
  return true;
}

/* Finds the extra symbol whose key is the three strings joined. */
static bool find_versioned(const struct executable *executable, const char *name,
                           const char *separator, const char *version,
                           struct program_symbol *symbol) {
  char key[4096];
  return snprintf(key, sizeof key, "%s%s%s", name, separator, version) < (int)sizeof key &&
         find_extra(executable, name_of(key), symbol);
}

/* A symbol with neither a type nor a size, as in assembly, could be either. */
static enum symbol_use use_of(const struct export *entry) {
  if (entry->flags & GRAFT_SYMBOL_FUNCTION)
    return USE_FUNCTION;
  return entry->size ? USE_DATA : USE_UNKNOWN;
}

struct program_symbol executable_symbol(const struct executable *executable,
                                        const struct export *entry) {
  const char *name = export_name(executable->exports, entry);
  struct program_symbol versioned = {0};
  if (executable->has_versions)
    find_versioned(executable, name, DEFAULT_VERSION_KEY, "", &versioned);
  return (struct program_symbol){.name = name,
                                 .version = versioned.version,
                                 .address = entry->address,
                                 .id = (uint32_t)(entry - executable->exports->entries),
                                 .use = use_of(entry),
                                 .is_thread_local = entry->flags & GRAFT_SYMBOL_THREAD_LOCAL};
}

/* The dynamic loader's rule: a reference with a version takes a definition that has the same one or
 * none. A reference without one takes the unversioned definition, or else the default. */
static bool find_in_program(void *context, const char *text, const struct loaded *object,
                            const Elf64_Sym *reference, struct program_symbol *symbol) {
  const struct executable *executable = context;
  const char *version = executable->has_versions ? loaded_version(object, reference) : NULL;
  if (executable->has_versions &&
      find_versioned(executable, text, "@", version ? version : "", symbol))
    return true;
  struct name name = name_of(text);
  const struct export *entry = exports_find(executable->exports, name);
  if (!entry)
    return executable->extra_symbols.count && find_extra(executable, name, symbol);
  *symbol = executable_symbol(executable, entry);
  return !version || !symbol->version;
}

struct preemption executable_preemption(graft_module *module) {
  struct executable *executable = executable_in(module);
  if (!executable->exports) /* once the module has started, other threads read this */
    executable->exports = module->exports;
  struct tls_area tls = thread_locals_area(module);
  return (struct preemption){
      .find = find_in_program,
      .context = executable,
      .definition_count = module->exports->count + executable->extra_symbols.count,
      .copies = executable->copies.items,
      .copy_count = executable->copies.count,
      .tls = tls,
      .tls_module_id = tls.is_static ? tls_static_module_id(tls) : 0,
      .patches.arena = &executable->arena,
  };
}

/* Call this after binding the libraries: their data may hold pointers that binding changes. */
static bool copy_relocated_data(graft_module *module, graft_error **error) {
  VECTOR_FOR_EACH (import, &executable_in(module)->copies) {
    if (import->is_function || !import->size)
      continue;
    if (!import->is_constant)
      memcpy(pointer_at(import->address), pointer_at(import->original), import->size);
    else if (!memory_patch(&module->session->memory, &module->allocation, import->address,
                           pointer_at(import->original), import->size, error))
      return false;
  }
  return true;
}

/* The steps that are left once the libraries are bound. A failure changes nothing in them. */
static bool complete_libraries(graft_module *module, graft_error **error) {
  struct executable *executable = executable_in(module);
  struct patches results = {.arena = &executable->arena};
  if (!copy_relocated_data(module, error) ||
      !ifuncs_resolve(&executable->deferred.ifuncs, &results) || !patches_swap(&results))
    return false;
  /* Copied data may be a table of those ifuncs. */
  if ((!results.list.count || copy_relocated_data(module, error)) &&
      patches_swap(&executable->deferred.patches))
    return true;
  patches_swap(&results);
  return false;
}

static bool bind_libraries(graft_module *module, graft_error **error) {
  struct executable *executable = executable_in(module);
  executable->at_start = executable_preemption(module);
  if (!preempt_plan_references(&executable->at_start) ||
      !patches_swap(&executable->at_start.patches))
    return false;
  if (complete_libraries(module, error))
    return true;
  patches_swap(&executable->at_start.patches);
  return false;
}

bool executable_take_over(graft_module *module, graft_error **error) {
  struct executable *executable = executable_in(module);
  executable->arena.error = error;
  /* Make glibc free its dlerror buffer before the program can replace free. The first call returns
   * the last message, and the second frees it. */
  dlerror();
  dlerror();
  if (!memory_show_segments(&module->allocation, error) ||
      !patches_swap(&executable->deferred.ifuncs.patches))
    return false;
  if (!bind_libraries(module, error)) {
    patches_swap(&executable->deferred.ifuncs.patches);
    return false;
  }
  executable_update_stale_pointers(executable);
  executable->arena.error = NULL;
  process_program = module;
  scope_forget_process(module->session);
  module->is_permanent = true;
  module_hold(module);
  return true;
}
